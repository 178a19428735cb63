# An install that is confined to a namespace is not checked. Resizing in place is left
# out, since only some VerticalPodAutoscalers ask for it.
components:
  - name: vpa-recommender
    impact: Recommendations for pods' resources are no longer updated.
    workload:
      containers: [{image: vpa-recommender}, {image: autoscaling/vpa-recommender}]
    rules:
      - &vpas
        apiGroups: [autoscaling.k8s.io]
        resources: [verticalpodautoscalers]
        verbs: [list, watch]
        sinceImage: "0.13"
        if: [{flag: vpa-object-namespace, is: [""]}]
      - &apps {<<: *vpas, apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets]}
      - &batch {<<: *vpas, apiGroups: [batch], resources: [jobs, cronjobs]}
      - {<<: *vpas, apiGroups: [""], resources: [replicationcontrollers, pods]}
      - {<<: *vpas, resources: [verticalpodautoscalercheckpoints], sinceImage: "1.5"}

  - name: vpa-updater
    impact: Running pods do not get their recommended resources.
    workload:
      containers: [{image: vpa-updater}, {image: autoscaling/vpa-updater}]
    rules:
      - *vpas
      - *apps
      - *batch
      - {<<: *vpas, apiGroups: [""], resources: [replicationcontrollers, limitranges, pods]}

  - name: vpa-admission-controller
    impact: New pods do not get their recommended resources.
    workload:
      containers: [{image: vpa-admission-controller}, {image: autoscaling/vpa-admission-controller}]
    rules:
      - *vpas
      - *apps
      - *batch
      - {<<: *vpas, apiGroups: [""], resources: [replicationcontrollers, limitranges]}
