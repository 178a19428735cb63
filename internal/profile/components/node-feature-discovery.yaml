# The programs share an image, so their containers' usual names distinguish them.
components:
  - name: nfd-master
    impact: Nodes get no feature labels, so pods that select them stay pending on new nodes.
    workload:
      containers:
        - {image: &image node-feature-discovery, name: master}
        - {image: *image, name: nfd-master}
    rules:
      - &features
        apiGroups: [nfd.k8s-sigs.io]
        resources: [nodefeatures, nodefeaturerules]
        verbs: [list, watch]
        sinceImage: "0.14"
        if:
          - &api {flag: enable-nodefeature-api, is: ["", "true"]}
          - &gate {flag: feature-gates, lacks: NodeFeatureAPI=false}
          - &publishes {flag: no-publish, is: ["", "false"]}
          - {flag: crd-controller, is: ["", "true"]}
      - {<<: *features, apiGroups: [""], resources: [nodes], verbs: [get, list, patch], sinceImage: "0.16"}
      - {<<: *features, resources: [nodefeaturegroups], sinceImage: "0.17", if: [{flag: feature-gates, has: NodeFeatureGroupAPI=true}]}

  - name: nfd-worker
    impact: Nodes do not report their features, so their labels are missing or stale.
    workload:
      containers: [{image: *image, name: worker}, {image: *image, name: nfd-worker}]
    rules:
      - {<<: *features, resources: [nodefeatures], namespaceFrom: workload, verbs: [get, create, update], if: [*api, *gate, *publishes]}
      # It exits unless it can read its own pod's owner. From 0.19 a list of owners, which may be empty, decides that.
      - &owner
        apiGroups: [""]
        resources: [pods]
        namespaceFrom: workload
        verbs: [get]
        sinceImage: "0.16.2"
        beforeImage: "0.19"
        if: [{env: POD_NAME, isNot: [""]}, {flag: no-owner-refs, is: ["", "false"]}, *publishes]
      - {<<: *owner, sinceImage: "0.15.6", beforeImage: "0.16"}

  - name: nfd-gc
    impact: The NodeFeatures of deleted nodes are never removed.
    workload:
      containers: [{image: *image, name: gc}, {image: *image, name: nfd-gc}]
    rules:
      - &gc {apiGroups: [""], resources: [nodes], verbs: [list, watch], sinceImage: "0.14", severity: warning}
      - {<<: *gc, apiGroups: [nfd.k8s-sigs.io], resources: [nodefeatures], verbs: [list, delete]}
