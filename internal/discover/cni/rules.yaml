# An entry named after a plugin describes that plugin. Each other entry holds the rules that one of the
# plugin's settings adds. Keep Calico to 10 requests: every node sends them all.
components:
  - name: calico-cni
    impact: &down "Pods cannot start or stop: pod networking is down on this node."
    fix: Restart this node's calico-node or canal pod, which rewrites the plugin's configuration and token.

  # The plugin reads ClusterInformation first of all, under Canal too. Canal's
  # role calico-cni-plugin lacks it, but there the token is that of account canal.
  - name: calico-datastore
    rules:
      - {apiGroups: [crd.projectcalico.org], resources: [clusterinformations], resourceNames: [default], verbs: [get]}
      - {apiGroups: [""], resources: [pods], verbs: [get]}
      - {apiGroups: [""], resources: [pods/status], verbs: [patch]}

  - name: calico-policy
    rules:
      - {apiGroups: [""], resources: [namespaces, pods], verbs: [get]}

  - name: calico-node-lookup
    rules:
      - apiGroups: [""]
        resources: [nodes]
        resourceNames: ["$(NODE_NAME)"]
        verbs: [get]
        impact: &no-address New pods get no address, so none can start on this node.

  - name: calico-ipam
    rules:
      - {apiGroups: [crd.projectcalico.org], resources: [ippools, blockaffinities], verbs: [list], impact: *no-address}
      - {apiGroups: [crd.projectcalico.org], resources: [ipamblocks], verbs: [update]}
      - {apiGroups: [crd.projectcalico.org], resources: [ipamhandles], verbs: [create], impact: *no-address}
      - {apiGroups: [crd.projectcalico.org], resources: [ipamhandles], verbs: [get]}

  - name: multus-cni
    impact: *down
    fix: Restart this node's Multus pod, which rewrites the plugin's configuration and token.
    rules:
      - {apiGroups: [""], resources: [pods], verbs: [get]}
      - {apiGroups: [""], resources: [pods/status], verbs: [update]}
      - apiGroups: [k8s.cni.cncf.io]
        resources: [network-attachment-definitions]
        verbs: [get]
        impact: Pods that ask for an additional network cannot start on this node.
