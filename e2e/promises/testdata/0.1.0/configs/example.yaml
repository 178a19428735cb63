version: 1                         # optional
components:
  - name: legacy-cni
    impact: Pods cannot get a network.
    identity: {user: "system:node", groups: ["system:nodes"]}   # or serviceAccount: namespace/name, or kubeconfig: path
    rules:                         # a PolicyRule's fields, expanded to their cross-product
      - apiGroups: [crd.projectcalico.org]
        resources: [clusterinformations]   # or pods/status
        verbs: [get]
        resourceNames: [default]   # optional, like namespace (none: all), fieldSelector, nonResourceURLs
        severity: failing          # or warning
      - {apiGroups: [""], resources: [namespaces], verbs: [delete], expect: denied}
  - name: signer
    certificates:
      - file: /etc/ssl/signer/*.pem        # or secret / configMap: {namespace, name, key}, or endpoint: host:port
        trustedBy: {file: /etc/ssl/ca.pem}
    required:
      - secret: {namespace: signing, name: csr-signer}   # or configMap, serviceAccount, file
        keys: [tls.crt, tls.key]
disable: [kube-proxy]              # components not to check
accept:                            # stays visible; leaves alerts and exit status
  - {component: coredns, target: "*endpoints*", reason: denied, why: Not used here, until: 2027-06-30}
