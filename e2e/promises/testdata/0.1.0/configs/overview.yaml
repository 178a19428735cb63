version: 1
components:
  - name: legacy-cni
    impact: Pods cannot get a network.
    identity: {user: "system:node", groups: ["system:nodes"]}
    rules:
      - apiGroups: [crd.projectcalico.org]
        resources: [clusterinformations]
        resourceNames: [default]
        verbs: [get]
      - {apiGroups: [""], resources: [namespaces], verbs: [delete], expect: denied}
  - name: signer
    certificates:
      - file: /etc/ssl/signer/*.pem
        trustedBy: {file: /etc/ssl/ca.pem}
    required:
      - secret: {namespace: signing, name: csr-signer}
        keys: [tls.crt, tls.key]
disable: [cronjob-controller]
accept:
  - {component: kube-scheduler, target: "delete pods", why: Preemption is off, until: 2027-06-30}
