# kubeadm renews a certificate by copying it, and issues one only where there is
# none. It looks up a version on the internet unless it is given one.
#
# Also kind, and kubespray, where pki is a symlink to ssl and etcd is no pod.
detect:
  - [/etc/kubernetes/kubelet.conf]
  - [/etc/kubernetes/bootstrap-kubelet.conf]
  - [/etc/kubernetes/controller-manager.conf]
  - [/etc/kubernetes/pki/apiserver.crt]
  - [/etc/kubernetes/pki/etcd/server.crt]
  - [/etc/kubernetes/manifests/kube-apiserver.yaml]
  - [/etc/kubernetes/pki/ca.crt, /var/lib/kubelet/pki/kubelet-client-current.pem]
  - [/etc/ssl/etcd/ssl/member-*.pem]
# OpenShift has a kubelet.conf too, which is no kubeconfig.
unless: [/etc/kubernetes/kubelet-ca.crt]
bootstrap: /etc/kubernetes/bootstrap-kubelet.conf
kubeletFlags: [/var/lib/kubelet/kubeadm-flags.env, /etc/kubernetes/kubelet.env]
cni: [/etc/cni/net.d]
reads:
  # A control-plane node that lacks its label runs the worker agent, so list files and not the directory with the keys.
  worker: [/etc/kubernetes/kubelet.conf, /etc/kubernetes/bootstrap-kubelet.conf, /etc/kubernetes/pki/ca.crt, /var/lib/kubelet/pki/]
  controlPlane: [/etc/kubernetes/, /etc/ssl/etcd/ssl/]
  certificates: [/etc/kubernetes/pki/]
keys:
  - /etc/kubernetes/pki/*.key
  - /etc/kubernetes/pki/etcd/*.key
  - /etc/kubernetes/*admin.conf
  # These are kubespray's.
  - /etc/kubernetes/ssl/*.key
  - /etc/ssl/etcd/ssl/ca-key.pem
  - /etc/ssl/etcd/ssl/admin-*-key.pem
components:
  - name: kubelet
    foundBy: [/etc/kubernetes/kubelet.conf, /var/lib/kubelet/pki/kubelet-client-current.pem]
    fix: >-
      On a control-plane node, run `kubectl --kubeconfig /etc/kubernetes/admin.conf -n kube-system get configmap kubeadm-config
      -o jsonpath='{.data.ClusterConfiguration}' | kubeadm kubeconfig user --config /dev/stdin --org system:nodes
      --client-name system:node:$(NODE_NAME) | grep -v '^\['`; before 1.22 it is `kubeadm alpha kubeconfig`. Check the server that the output
      names, and save it here as /etc/kubernetes/kubelet.conf.new. Then put it in place, and restart the kubelet.
    identity: {kubeconfig: /etc/kubernetes/kubelet.conf}
    config: [/etc/kubernetes/kubelet-config.yaml, /var/lib/kubelet/config.yaml]
    named:
      - flag: tls-cert-file
        key: tls-private-key-file
        usage: server
        trustedBy: kube-apiserver --kubelet-certificate-authority
        impact: Clients that verify this kubelet refuse it, so logs, exec and metrics fail for its pods.
      - {flag: client-ca-file, impact: "The kubelet refuses the API server, so logs and exec fail for its pods."}
    certificates:
      - purpose: client
        kubeconfig: /etc/kubernetes/kubelet.conf
        trustedBy: &ca {file: /etc/kubernetes/pki/ca.crt}
        commands:
          # The certificate goes into the kubelet's store, where it rotates.
          reissue:
            - grep -q client-key-data /etc/kubernetes/kubelet.conf.new
            - |-
              (umask 077; sed -n 's/.*client-.*-data: //p' /etc/kubernetes/kubelet.conf.new | base64 -d > /var/lib/kubelet/pki/kubelet-client-reissued.pem)
            - ln -sf /var/lib/kubelet/pki/kubelet-client-reissued.pem /var/lib/kubelet/pki/kubelet-client-current.pem
            - |-
              sed -i 's|\(client-.*\)-data: .*|\1: /var/lib/kubelet/pki/kubelet-client-current.pem|' /etc/kubernetes/kubelet.conf.new
            # Write in place, since an agent that has the file mounted would not see a replacement.
            - (umask 077; f=/etc/kubernetes/kubelet.conf; { test ! -e $f || cp -p $f $f~; } && cat $f.new > $f && chmod 600 $f && rm $f.new)
          restart: [systemctl restart kubelet]
      - purpose: kubelet-serving
        file: &serving /var/lib/kubelet/pki/kubelet-server-current.pem
        key: *serving
        optional: true
        ignoreSelfSigned: true
        fix: Approve the node's pending request in `kubectl get csr`. If there is none, run `systemctl restart kubelet`.
      - purpose: kubelet-serving
        file: /var/lib/kubelet/pki/kubelet.crt
        key: /var/lib/kubelet/pki/kubelet.key
        unless: *serving
        optional: true
        ignoreSelfSigned: true
        fix: Replace the certificate and its key, and run `systemctl restart kubelet`.
      - purpose: kubelet-client-ca
        file: /etc/kubernetes/pki/ca.crt
        optional: true
        fix: &ca-fix >-
          kubeadm does not renew a CA. Restore the file from another control-plane node, or rotate the CA by hand,
          and restart the kubelet and the static pods.

  - name: kube-apiserver
    controlPlane: true
    manifest: &apiserver /etc/kubernetes/manifests/kube-apiserver.yaml
    foundBy: [/etc/kubernetes/pki/apiserver.crt, /etc/kubernetes/pki/apiserver.key]
    fix: *ca-fix
    named:
      - {flag: kubelet-certificate-authority, impact: "The API server refuses kubelets, so logs and exec fail."}
      - {flag: oidc-ca-file, impact: "The API server cannot verify the identity provider, so its users cannot log in."}
      - {flag: peer-ca-file, impact: API servers cannot pass requests to each other during an upgrade.}
    certificates:
      - purpose: apiserver-serving
        file: /etc/kubernetes/pki/apiserver.crt
        key: /etc/kubernetes/pki/apiserver.key
        trustedBy: *ca
        fix: &then-apiserver Restart kube-apiserver afterwards, by moving its manifest out of /etc/kubernetes/manifests for 20 seconds.
        commands:
          needs: &ca-key /etc/kubernetes/pki/ca.key
          renew: [kubeadm certs renew apiserver]
          reissue:
            - kubectl --kubeconfig /etc/kubernetes/admin.conf --insecure-skip-tls-verify -n kube-system get configmap kubeadm-config -o jsonpath='{.data.ClusterConfiguration}' > /etc/kubernetes/reissue-cluster.yaml
            - &init |-
              printf '%s\n' "$(grep ^apiVersion: /etc/kubernetes/reissue-cluster.yaml)" 'kind: InitConfiguration' 'nodeRegistration: {name: "'$(NODE_NAME)'"}' \
                localAPIEndpoint: "  advertiseAddress: $(sed -n 's/.*--advertise-address=//p' /etc/kubernetes/manifests/kube-apiserver.yaml)" \
                "  bindPort: $(sed -n 's/.*--secure-port=//p' /etc/kubernetes/manifests/kube-apiserver.yaml)" --- \
                | cat - /etc/kubernetes/reissue-cluster.yaml > /etc/kubernetes/reissue.yaml
            - for f in /etc/kubernetes/pki/apiserver.crt /etc/kubernetes/pki/apiserver.key; do test ! -e $f || mv $f $f.replaced; done
            - kubeadm init phase certs apiserver --config /etc/kubernetes/reissue.yaml
          caution: >-
            The first command cannot verify the server, since its certificate is the one that is broken.
            If no API server answers, write the ClusterConfiguration that kubeadm was given to /etc/kubernetes/reissue-cluster.yaml,
            and paste from the second command on. Add any name that the certificate lacks to that file, and to the ConfigMap kubeadm-config.
          restart: &restart-apiserver
            - mv /etc/kubernetes/manifests/kube-apiserver.yaml /etc/kubernetes/ && sleep 20 && mv /etc/kubernetes/kube-apiserver.yaml /etc/kubernetes/manifests/
          batch: &all
            name: control-plane
            fix: Renew them all and restart the static pods, on one control-plane node at a time. Then replace the copies of admin.conf, such as ~/.kube/config.
            renew:
              - kubeadm certs renew all
              - for pod in etcd kube-apiserver kube-controller-manager kube-scheduler; do test ! -e /etc/kubernetes/manifests/$pod.yaml || mv /etc/kubernetes/manifests/$pod.yaml /etc/kubernetes/; done
              - sleep 20
              - for pod in etcd kube-apiserver kube-controller-manager kube-scheduler; do test ! -e /etc/kubernetes/$pod.yaml || mv /etc/kubernetes/$pod.yaml /etc/kubernetes/manifests/; done
      - {purpose: client-ca, file: /etc/kubernetes/pki/ca.crt, fix: *ca-fix}
      - purpose: front-proxy-client
        file: /etc/kubernetes/pki/front-proxy-client.crt
        key: /etc/kubernetes/pki/front-proxy-client.key
        trustedBy: {file: /etc/kubernetes/pki/front-proxy-ca.crt}
        fix: *then-apiserver
        commands:
          needs: &front-proxy-ca-key /etc/kubernetes/pki/front-proxy-ca.key
          renew: [kubeadm certs renew front-proxy-client]
          reissue:
            - for f in /etc/kubernetes/pki/front-proxy-client.crt /etc/kubernetes/pki/front-proxy-client.key; do test ! -e $f || mv $f $f.replaced; done
            - kubeadm init phase certs front-proxy-client --kubernetes-version "$(kubeadm version -o short)"
          caution: kubeadm always gives the certificate the name front-proxy-client, so --requestheader-allowed-names must allow that.
          restart: *restart-apiserver
          batch: *all
      - {purpose: front-proxy-ca, file: /etc/kubernetes/pki/front-proxy-ca.crt, fix: *ca-fix}
      - purpose: apiserver-etcd-client
        file: /etc/kubernetes/pki/apiserver-etcd-client.crt
        key: /etc/kubernetes/pki/apiserver-etcd-client.key
        trustedBy: &etcd-ca {file: /etc/kubernetes/pki/etcd/ca.crt}
        optional: true
        fix: *then-apiserver
        commands:
          needs: &etcd-ca-key /etc/kubernetes/pki/etcd/ca.key
          renew: [kubeadm certs renew apiserver-etcd-client]
          reissue:
            - for f in /etc/kubernetes/pki/apiserver-etcd-client.crt /etc/kubernetes/pki/apiserver-etcd-client.key; do test ! -e $f || mv $f $f.replaced; done
            - kubeadm init phase certs apiserver-etcd-client --kubernetes-version "$(kubeadm version -o short)"
          restart: *restart-apiserver
          batch: *all
      - {purpose: apiserver-etcd-ca, <<: *etcd-ca, optional: true, fix: *ca-fix}

  - name: kube-apiserver-kubelet-client
    issuedTo: {groups: ["kubeadm:cluster-admins", "system:masters"]}
    controlPlane: true
    foundBy: [*apiserver, /etc/kubernetes/pki/apiserver.crt, &to-kubelet /etc/kubernetes/pki/apiserver-kubelet-client.crt]
    fix: *then-apiserver
    identity: {certificate: *to-kubelet}
    certificates:
      - purpose: apiserver-kubelet-client
        file: *to-kubelet
        key: /etc/kubernetes/pki/apiserver-kubelet-client.key
        trustedBy: *ca
        commands:
          needs: *ca-key
          renew: [kubeadm certs renew apiserver-kubelet-client]
          reissue:
            - for f in /etc/kubernetes/pki/apiserver-kubelet-client.crt /etc/kubernetes/pki/apiserver-kubelet-client.key; do test ! -e $f || mv $f $f.replaced; done
            - kubeadm init phase certs apiserver-kubelet-client --kubernetes-version "$(kubeadm version -o short)"
          restart: *restart-apiserver
          batch: *all

  - name: kube-controller-manager
    controlPlane: true
    manifest: /etc/kubernetes/manifests/kube-controller-manager.yaml
    foundBy: [&manager /etc/kubernetes/controller-manager.conf]
    fix: Restart kube-controller-manager afterwards, by moving its manifest out of /etc/kubernetes/manifests for 20 seconds.
    identity: {kubeconfig: *manager}
    readsOnce: {lease: kube-controller-manager}
    named:
      - {flag: root-ca-file, impact: Pods cannot verify the API server.}
      - {flag: cluster-signing-cert-file, key: cluster-signing-key-file, signer: true, impact: &unsigned Certificate requests get no certificate that works.}
      - {flag: cluster-signing-kubelet-client-cert-file, key: cluster-signing-kubelet-client-key-file, signer: true, impact: *unsigned}
      - {flag: cluster-signing-kubelet-serving-cert-file, key: cluster-signing-kubelet-serving-key-file, signer: true, impact: *unsigned}
      - {flag: cluster-signing-kube-apiserver-client-cert-file, key: cluster-signing-kube-apiserver-client-key-file, signer: true, impact: *unsigned}
      - {flag: cluster-signing-legacy-unknown-cert-file, key: cluster-signing-legacy-unknown-key-file, signer: true, impact: *unsigned}
      - &own-port {flag: tls-cert-file, key: tls-private-key-file, usage: server, impact: &unscraped "Its metrics cannot be scraped, and it may not start."}
      - &own-clients {flag: client-ca-file, impact: *unscraped}
      - &own-proxies {flag: requestheader-client-ca-file, impact: *unscraped}
    certificates:
      - purpose: kubeconfig
        kubeconfig: *manager
        trustedBy: *ca
        commands:
          needs: *ca-key
          renew: [kubeadm certs renew controller-manager.conf]
          reissue:
            - (f=/etc/kubernetes/controller-manager.conf; test ! -e $f || mv $f $f.replaced)
            - |-
              kubeadm init phase kubeconfig controller-manager --kubernetes-version "$(kubeadm version -o short)" \
                --apiserver-advertise-address "$(sed -n 's/.*--advertise-address=//p' /etc/kubernetes/manifests/kube-apiserver.yaml)" \
                --apiserver-bind-port "$(sed -n 's/.*--secure-port=//p' /etc/kubernetes/manifests/kube-apiserver.yaml)"
          restart: &restart-controller-manager
            - mv /etc/kubernetes/manifests/kube-controller-manager.yaml /etc/kubernetes/ && sleep 20 && mv /etc/kubernetes/kube-controller-manager.yaml /etc/kubernetes/manifests/
          batch: *all

  - name: kube-scheduler
    controlPlane: true
    manifest: /etc/kubernetes/manifests/kube-scheduler.yaml
    foundBy: [&scheduler /etc/kubernetes/scheduler.conf]
    fix: Restart kube-scheduler afterwards, by moving its manifest out of /etc/kubernetes/manifests for 20 seconds.
    identity: {kubeconfig: *scheduler}
    readsOnce: {lease: kube-scheduler}
    named: [*own-port, *own-clients, *own-proxies]
    certificates:
      - purpose: kubeconfig
        kubeconfig: *scheduler
        trustedBy: *ca
        commands:
          needs: *ca-key
          renew: [kubeadm certs renew scheduler.conf]
          reissue:
            - (f=/etc/kubernetes/scheduler.conf; test ! -e $f || mv $f $f.replaced)
            - |-
              kubeadm init phase kubeconfig scheduler --kubernetes-version "$(kubeadm version -o short)" \
                --apiserver-advertise-address "$(sed -n 's/.*--advertise-address=//p' /etc/kubernetes/manifests/kube-apiserver.yaml)" \
                --apiserver-bind-port "$(sed -n 's/.*--secure-port=//p' /etc/kubernetes/manifests/kube-apiserver.yaml)"
          restart: &restart-scheduler
            - mv /etc/kubernetes/manifests/kube-scheduler.yaml /etc/kubernetes/ && sleep 20 && mv /etc/kubernetes/kube-scheduler.yaml /etc/kubernetes/manifests/
          batch: *all

  - name: etcd
    controlPlane: true
    manifest: /etc/kubernetes/manifests/etcd.yaml
    foundBy: [/etc/kubernetes/pki/etcd/server.crt, /etc/kubernetes/pki/etcd/peer.crt]
    fix: *ca-fix
    named:
      - {flag: client-cert-file, key: client-key-file, usage: client, trustedBy: --trusted-ca-file, impact: etcd cannot call itself to serve HTTP clients.}
      - {flag: peer-client-cert-file, key: peer-client-key-file, usage: client, trustedBy: --peer-trusted-ca-file, impact: Other etcd members refuse this one.}
    certificates:
      - purpose: etcd-serving
        file: /etc/kubernetes/pki/etcd/server.crt
        key: /etc/kubernetes/pki/etcd/server.key
        trustedBy: *etcd-ca
        fix: &then-etcd Restart etcd afterwards, by moving its manifest out of /etc/kubernetes/manifests for 20 seconds, on one node at a time.
        commands:
          needs: *etcd-ca-key
          renew: [kubeadm certs renew etcd-server]
          reissue:
            - &fetch kubectl --kubeconfig /etc/kubernetes/admin.conf -n kube-system get configmap kubeadm-config -o jsonpath='{.data.ClusterConfiguration}' > /etc/kubernetes/reissue-cluster.yaml
            - *init
            - for f in /etc/kubernetes/pki/etcd/server.crt /etc/kubernetes/pki/etcd/server.key; do test ! -e $f || mv $f $f.replaced; done
            - kubeadm init phase certs etcd-server --config /etc/kubernetes/reissue.yaml
          caution: &down >-
            If no API server answers, write the ClusterConfiguration that kubeadm was given to /etc/kubernetes/reissue-cluster.yaml,
            and paste from the second command on. Add any name that the certificate lacks to that file, and to the ConfigMap kubeadm-config.
          restart: &restart-etcd
            - mv /etc/kubernetes/manifests/etcd.yaml /etc/kubernetes/ && sleep 20 && mv /etc/kubernetes/etcd.yaml /etc/kubernetes/manifests/
          batch: *all
      - purpose: etcd-peer
        file: /etc/kubernetes/pki/etcd/peer.crt
        key: /etc/kubernetes/pki/etcd/peer.key
        trustedBy: *etcd-ca
        fix: *then-etcd
        commands:
          needs: *etcd-ca-key
          renew: [kubeadm certs renew etcd-peer]
          reissue:
            - *fetch
            - *init
            - for f in /etc/kubernetes/pki/etcd/peer.crt /etc/kubernetes/pki/etcd/peer.key; do test ! -e $f || mv $f $f.replaced; done
            - kubeadm init phase certs etcd-peer --config /etc/kubernetes/reissue.yaml
          caution: *down
          restart: *restart-etcd
          batch: *all
      - {purpose: etcd-client-ca, <<: *etcd-ca, fix: *ca-fix}
      - {purpose: etcd-peer-ca, <<: *etcd-ca, fix: *ca-fix}
      - file: /etc/kubernetes/pki/etcd/healthcheck-client.crt
        key: /etc/kubernetes/pki/etcd/healthcheck-client.key
        trustedBy: *etcd-ca
        usage: client
        optional: true
        impact: kubeadm cannot reach etcd, so upgrades and control-plane joins fail.
        fix: Nothing needs a restart.
        commands:
          needs: *etcd-ca-key
          renew: [kubeadm certs renew etcd-healthcheck-client]
          reissue:
            - for f in /etc/kubernetes/pki/etcd/healthcheck-client.crt /etc/kubernetes/pki/etcd/healthcheck-client.key; do test ! -e $f || mv $f $f.replaced; done
            - kubeadm init phase certs etcd-healthcheck-client --kubernetes-version "$(kubeadm version -o short)"
          batch: *all

  # Of two entries with one name, the first that is found counts.
  - name: etcd
    controlPlane: true
    foundBy: [&member /etc/ssl/etcd/ssl/member-*.pem]
    fix: Run kubespray's cluster.yml with `--tags etcd` to issue new certificates, and `systemctl restart etcd` on one node at a time.
    certificates:
      - {purpose: etcd-peer, file: *member, trustedBy: {file: /etc/ssl/etcd/ssl/ca.pem}}
      - {purpose: etcd-peer-ca, file: /etc/ssl/etcd/ssl/ca.pem}

  - name: admin
    foundBy: [&admin /etc/kubernetes/admin.conf, &super /etc/kubernetes/super-admin.conf]
    impact: Administrators and kubeadm cannot log in with this file.
    certificates:
      - purpose: client
        kubeconfig: *admin
        trustedBy: *ca
        optional: true
        fix: &copies Replace its copies afterwards, such as ~/.kube/config.
        commands:
          needs: *ca-key
          renew: [kubeadm certs renew admin.conf]
          reissue:
            - &fetch-as-node kubectl --kubeconfig /etc/kubernetes/kubelet.conf -n kube-system get configmap kubeadm-config -o jsonpath='{.data.ClusterConfiguration}' > /etc/kubernetes/reissue-cluster.yaml
            - *init
            - (f=/etc/kubernetes/admin.conf; test ! -e $f || mv $f $f.replaced)
            - kubeadm init phase kubeconfig admin --config /etc/kubernetes/reissue.yaml
          caution: *down
          batch: *all
      - purpose: client
        kubeconfig: *super
        trustedBy: *ca
        optional: true
        fix: *copies
        commands:
          needs: *ca-key
          renew: [kubeadm certs renew super-admin.conf]
          reissue:
            - *fetch-as-node
            - *init
            - (f=/etc/kubernetes/super-admin.conf; test ! -e $f || mv $f $f.replaced)
            - kubeadm init phase kubeconfig super-admin --config /etc/kubernetes/reissue.yaml
          caution: *down
          batch: *all
