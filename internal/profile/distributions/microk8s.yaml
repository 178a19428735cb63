detect:
  - [/var/snap/microk8s/current/credentials/kubelet.config]
  - [/var/snap/microk8s/current/certs/server.crt]
cni: [/var/snap/microk8s/current/args/cni-network]
# A node that has joined as a worker keeps the files of the control plane that it once was.
workerMark: /var/snap/microk8s/current/var/lock/clustered.lock
renewedWith: microk8s refresh-certs
reads:
  worker: [/var/snap/microk8s/current/credentials/kubelet.config, /var/snap/microk8s/current/credentials/proxy.config]
  controlPlane: [/var/snap/microk8s/current/certs/, /var/snap/microk8s/current/credentials/, /var/snap/microk8s/current/var/lock/]
keys:
  - /var/snap/microk8s/current/certs/*ca.key
  - /var/snap/microk8s/current/certs/serviceaccount.key
  - /var/snap/microk8s/current/credentials/client.config
components:
  - name: kubelet
    foundBy: [&kubelet /var/snap/microk8s/current/credentials/kubelet.config]
    fix: &rejoin Restore the file, and run `snap restart microk8s`. A worker gets a new file with `microk8s leave` and `microk8s join`.
    identity: {kubeconfig: *kubelet}
    certificates: [{purpose: kubeconfig, kubeconfig: *kubelet}]

  - name: kube-proxy
    foundBy: [&proxy /var/snap/microk8s/current/credentials/proxy.config]
    fix: *rejoin
    identity: {kubeconfig: *proxy}
    certificates: [{purpose: kubeconfig, kubeconfig: *proxy}]

  - name: kube-apiserver
    controlPlane: true
    foundBy: [/var/snap/microk8s/current/certs/server.crt]
    fix: &all Restore the file, and run `snap restart microk8s`. `microk8s refresh-certs --cert ca.crt` reissues all certificates, after which other nodes must join again.
    certificates:
      - purpose: apiserver-serving
        file: /var/snap/microk8s/current/certs/server.crt
        key: /var/snap/microk8s/current/certs/server.key
        trustedBy: &ca {file: /var/snap/microk8s/current/certs/ca.crt}
        fix: Run `microk8s refresh-certs --cert server.crt`.
      - {purpose: client-ca, <<: *ca}
      - purpose: front-proxy-client
        file: /var/snap/microk8s/current/certs/front-proxy-client.crt
        key: /var/snap/microk8s/current/certs/front-proxy-client.key
        trustedBy: &proxy-ca {file: /var/snap/microk8s/current/certs/front-proxy-ca.crt}
        fix: Run `microk8s refresh-certs --cert front-proxy-client.crt`.
      - {purpose: front-proxy-ca, <<: *proxy-ca}

  - name: kube-apiserver-kubelet-client
    issuedTo: {groups: ["system:masters"]}
    controlPlane: true
    foundBy: [&to-kubelet /var/snap/microk8s/current/certs/apiserver-kubelet-client.crt]
    fix: *all
    identity: {certificate: *to-kubelet}
    certificates:
      - {purpose: apiserver-kubelet-client, file: *to-kubelet, key: /var/snap/microk8s/current/certs/apiserver-kubelet-client.key, trustedBy: *ca}

  - name: kube-controller-manager
    controlPlane: true
    foundBy: [&manager /var/snap/microk8s/current/credentials/controller.config]
    fix: *all
    identity: {kubeconfig: *manager}
    certificates: [{purpose: client, kubeconfig: *manager, trustedBy: *ca}]

  - name: kube-scheduler
    controlPlane: true
    foundBy: [&scheduler /var/snap/microk8s/current/credentials/scheduler.config]
    fix: *all
    identity: {kubeconfig: *scheduler}
    certificates: [{purpose: client, kubeconfig: *scheduler, trustedBy: *ca}]

  - name: admin
    controlPlane: true
    foundBy: [&admin /var/snap/microk8s/current/credentials/client.config]
    impact: Administrators cannot log in with this file.
    fix: *all
    certificates: [{purpose: client, kubeconfig: *admin, trustedBy: *ca}]
