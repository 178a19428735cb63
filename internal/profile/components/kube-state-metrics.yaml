# A denial loses one resource's metrics and leaves the rest, so only the resources
# that common alerts read are reviewed. Each is collected by default, or when
# --resources names it. Before 2.0 the flags had other names. OpenShift's image is
# not matched, as its tags are OpenShift's versions.
components:
  - name: kube-state-metrics
    impact: Metrics of these objects are missing or stale, so alerts on them cannot fire.
    workload:
      containers:
        - {image: kube-state-metrics}
        - {image: kube-state-metrics/kube-state-metrics}
    rules:
      - &default
        apiGroups: [""]
        resources: [pods, nodes]
        verbs: [list, watch]
        sinceImage: "2.0"
        if:
          - {flag: resources, is: [""]}
          - &all-namespaces {flag: namespaces, is: [""]}
          - &no-file {flag: config, is: [""]}
          # A role may be cut down to the metrics that are kept.
          - &no-allowlist {flag: metric-allowlist, is: [""]}
          - &not-only-custom {flag: custom-resource-state-only, is: ["", "false"]}
      - &lesser {<<: *default, resources: [namespaces, persistentvolumeclaims], severity: warning}
      - &apps {<<: *lesser, apiGroups: [apps], resources: [deployments, daemonsets, statefulsets, replicasets]}
      - &batch {<<: *lesser, apiGroups: [batch], resources: [jobs, cronjobs]}
      - &slices {<<: *lesser, apiGroups: [discovery.k8s.io], resources: [endpointslices], sinceImage: "2.18"}

      - {<<: *default, resources: [pods], if: [{flag: resources, has: pods}, *all-namespaces, *no-file, *no-allowlist, *not-only-custom]}
      - {<<: *default, resources: [nodes], if: [{flag: resources, has: nodes}, *all-namespaces, *no-file, *no-allowlist, *not-only-custom]}
      - {<<: *lesser, resources: [namespaces], if: [{flag: resources, has: namespaces}, *all-namespaces, *no-file, *no-allowlist, *not-only-custom]}
      - {<<: *lesser, resources: [persistentvolumeclaims], if: [{flag: resources, has: persistentvolumeclaims}, *all-namespaces, *no-file, *no-allowlist, *not-only-custom]}
      - {<<: *apps, resources: [deployments], if: [{flag: resources, has: deployments}, *all-namespaces, *no-file, *no-allowlist, *not-only-custom]}
      - {<<: *apps, resources: [daemonsets], if: [{flag: resources, has: daemonsets}, *all-namespaces, *no-file, *no-allowlist, *not-only-custom]}
      - {<<: *apps, resources: [statefulsets], if: [{flag: resources, has: statefulsets}, *all-namespaces, *no-file, *no-allowlist, *not-only-custom]}
      - {<<: *apps, resources: [replicasets], if: [{flag: resources, has: replicasets}, *all-namespaces, *no-file, *no-allowlist, *not-only-custom]}
      - {<<: *batch, resources: [jobs], if: [{flag: resources, has: jobs}, *all-namespaces, *no-file, *no-allowlist, *not-only-custom]}
      - {<<: *batch, resources: [cronjobs], if: [{flag: resources, has: cronjobs}, *all-namespaces, *no-file, *no-allowlist, *not-only-custom]}
      - {<<: *slices, resources: [endpointslices], sinceImage: "2.0", if: [{flag: resources, has: endpointslices}, *all-namespaces, *no-file, *no-allowlist, *not-only-custom]}

      - &callers
        apiGroups: [authentication.k8s.io]
        resources: [tokenreviews]
        verbs: [create]
        sinceImage: "2.16"
        if: [{flag: auth-filter, is: ["true"]}, *no-file]
        impact: Every scrape is refused, so no alert on the cluster's objects can fire.
      - {<<: *callers, apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews]}
