# Nothing is asked before 0.33, which could still run on Provisioners and Machines.
# That also skips Azure's 0.x, which is numbered differently. Node classes are left
# out, since the providers' images share a name.
components:
  - name: karpenter
    impact: No nodes are launched for pending pods, and none are replaced or removed.
    workload:
      kind: Deployment
      containers: [{image: karpenter/controller}]
    rules:
      - apiGroups: [coordination.k8s.io]
        resources: [leases]
        namespaceFrom: workload
        resourceNames: [karpenter-leader-election]
        verbs: [get, update]
        sinceImage: "0.33"
        if:
          - {env: LEADER_ELECT, is: ["", "true"]}
          - {flag: leader-elect, is: ["", "true"]}
          - {env: DISABLE_LEADER_ELECTION, is: ["", "false"]}
          - {flag: disable-leader-election, is: ["", "false"]}
          - {env: LEADER_ELECTION_NAME, is: [""]}
          - {flag: leader-election-name, is: [""]}
          - {env: LEADER_ELECTION_NAMESPACE, is: [""]}
          - {flag: leader-election-namespace, is: [""]}
        impact: No controller can be leader, so nodes are neither launched nor removed.
      - &informer {apiGroups: [karpenter.sh], resources: [nodepools, nodeclaims], verbs: [list, watch], sinceImage: "0.33"}
      - {<<: *informer, apiGroups: [""], resources: [pods, nodes]}
      - {<<: *informer, apiGroups: [apps], resources: [daemonsets]}
      - {<<: *informer, apiGroups: [storage.k8s.io], resources: [volumeattachments], sinceImage: "1.0"}
      - {<<: *informer, resources: [nodeoverlays], sinceImage: "1.7", if: [{env: FEATURE_GATES, has: NodeOverlay=true}, {flag: feature-gates, is: [""]}]}
      - &launch
        apiGroups: [karpenter.sh]
        resources: [nodeclaims]
        verbs: [create, patch]
        sinceImage: "0.33"
        impact: New nodes are not launched or never become usable, so pods stay pending.
      - {<<: *launch, resources: [nodeclaims/status], verbs: [patch]}
      - {<<: *launch, apiGroups: [""], resources: [nodes], verbs: [patch]}
      - &remove
        apiGroups: [karpenter.sh]
        resources: [nodeclaims]
        verbs: [delete]
        sinceImage: "0.33"
        impact: Idle, expired and drifted nodes are not removed.
      - {<<: *remove, apiGroups: [""], resources: [nodes]}
      - {<<: *remove, apiGroups: [""], resources: [pods/eviction], verbs: [create]}
      - {<<: *remove, apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
