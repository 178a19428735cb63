# Canal is calico-node and Flannel in one pod, so the three share this file.
components:
  - name: calico-node
    impact: Routes and network policy go stale, and a restarted calico-node never becomes ready.
    workload:
      kind: DaemonSet
      containers: &calico-node
        - {image: calico/node}
        - {image: node, name: calico-node}
        - {image: calico, name: calico-node}
        - {image: hardened-calico, name: calico-node}
      notBeside: &flannel
        - {image: flannel}
        - {image: flannel/flannel}
        - {image: flannelcni/flannel}
        - {image: coreos/flannel}
        - {image: hardened-flannel}
    rules:
      - &token
        apiGroups: [""]
        resources: [serviceaccounts/token]
        verbs: [create]
        namespaceFrom: workload
        resourceNameFrom: calico-cni-account
        sinceImage: "3.24"
        impact: The CNI plugin's token is not renewed. When it expires, within a day, pods can neither start nor stop.
      - &node {apiGroups: [""], resources: [nodes], verbs: [get], when: calico-crds}
      - &cluster {apiGroups: [crd.projectcalico.org], resources: [clusterinformations], resourceNames: [default], verbs: [get], when: calico-crds}
      - apiGroups: [""]
        resources: [nodes/status]
        verbs: [update]
        when: calico-ipam
        impact: A starting calico-node cannot record its node's address, so that node gets no pod network.
      - &core {apiGroups: [""], resources: [pods, namespaces, serviceaccounts, nodes], verbs: [list, watch], when: calico-watches}
      - &policies {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch], when: calico-watches}
      - &crds
        apiGroups: [crd.projectcalico.org]
        resources: [felixconfigurations, ippools, networkpolicies, globalnetworkpolicies]
        verbs: [list, watch]
        when: calico-watches

  - name: canal
    impact: Routes and network policy go stale, and a restarted Canal pod never becomes ready.
    workload: {kind: DaemonSet, containers: *calico-node, beside: *flannel}
    rules:
      - *token
      - *node
      - *cluster
      - *core
      - *policies
      - *crds
      # Where Calico keeps its data in etcd, so does Flannel.
      - apiGroups: [""]
        resources: [nodes]
        verbs: [list, watch]
        when: calico-crds
        impact: &no-peers Flannel does not learn of other nodes, so pods on new nodes cannot be reached.
      - apiGroups: [""]
        resources: [nodes/status]
        verbs: [patch]
        when: calico-crds
        impact: &unannounced Flannel cannot announce its node, so a new node gets no pod network.

  # The node scope adds these rules to those in discover/cni/rules.yaml.
  # Give each rule a condition, so that the node scope leaves it out.
  - name: calico-cni
    impact: "Pods cannot start or stop: pod networking is down."
    workload: {kind: DaemonSet, containers: *calico-node, accountFrom: calico-cni-account}
    rules:
      - *cluster
      - {apiGroups: [""], resources: [pods, namespaces], verbs: [get], when: calico-crds}
      - {apiGroups: [""], resources: [pods/status], verbs: [patch], when: calico-crds}
      - {apiGroups: [""], resources: [nodes], verbs: [get], when: calico-ipam, impact: &no-address "New pods get no address, so none can start."}
      - {apiGroups: [crd.projectcalico.org], resources: [ippools, blockaffinities], verbs: [list], when: calico-ipam, impact: *no-address}
      - {apiGroups: [crd.projectcalico.org], resources: [ipamblocks, ipamhandles], verbs: [get, create, update], when: calico-ipam, impact: *no-address}

  - name: calico-kube-controllers
    impact: Addresses of deleted pods and nodes are not released, so pools run out in time.
    workload:
      kind: Deployment
      containers:
        - {image: calico/kube-controllers}
        - {image: kube-controllers, name: calico-kube-controllers}
        - {image: calico, name: calico-kube-controllers}
        - {image: hardened-calico, name: calico-kube-controllers}
    rules:
      - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
      - {apiGroups: [crd.projectcalico.org], resources: [ipamblocks], verbs: [list, update], when: calico-crds}
      - <<: *cluster
        impact: calico-kube-controllers exits at its start, so addresses of deleted pods and nodes are not released.

  - name: flannel
    impact: Pods on different nodes cannot reach each other.
    workload: {kind: DaemonSet, containers: *flannel, notBeside: *calico-node}
    rules:
      - {apiGroups: [""], resources: [nodes], verbs: [list, watch], impact: *no-peers}
      - {apiGroups: [""], resources: [nodes/status], verbs: [patch], impact: *unannounced}
      - apiGroups: [""]
        resources: [pods]
        namespaceFrom: workload
        verbs: [get]
        impact: A restarted Flannel cannot find its node, and exits.
