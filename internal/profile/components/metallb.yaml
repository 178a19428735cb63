# Both programs exit if an informer does not sync, even one that only reports status.
# The ConfigMap that configured them before 0.13 is left out, as is FRR-K8s.
components:
  - name: metallb-controller
    impact: New LoadBalancer Services get no address.
    workload:
      kind: Deployment
      containers: [{image: metallb/controller}, {image: metallb/controller-fips}]
    rules:
      - &allocator
        apiGroups: [""]
        resources: [services]
        verbs: [list, watch]
        if: [&allocates {flag: webhook-mode, isNot: [onlywebhook]}]
      - {<<: *allocator, resources: [services/status], verbs: [update]}
      - {<<: *allocator, resources: [namespaces], sinceImage: "0.13.8"}
      - {<<: *allocator, apiGroups: [metallb.io], resources: [configurationstates], sinceImage: "0.15.3"}
      - apiGroups: [metallb.io]
        resources: [ipaddresspools, communities]
        namespaceFrom: workload
        verbs: [list, watch]
        sinceImage: "0.13"
        if:
          - *allocates
          - &noFlag {flag: namespace, is: [""]}
          - &noVariable {env: METALLB_NAMESPACE, is: [""]}
      - &self
        apiGroups: [""]
        resources: [pods]
        namespaceFrom: workload
        verbs: [get]
        sinceImage: "0.16"
        if: [*noFlag, *noVariable]
        impact: The controller cannot read its own pod, and exits at its start.
      - &rotation
        apiGroups: [admissionregistration.k8s.io]
        resources: [validatingwebhookconfigurations]
        verbs: [list, watch]
        sinceImage: "0.13"
        if: [{flag: webhook-mode, is: ["", enabled, onlywebhook]}, {flag: disable-cert-rotation, is: ["", "false"]}]
        impact: The controller cannot set up its webhook's certificate, so MetalLB's configuration cannot be changed.
      - {<<: *rotation, apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions]}

  - name: metallb-speaker
    impact: Announcements go stale, and a restarted speaker announces no Service's address.
    workload:
      kind: DaemonSet
      containers: [{image: metallb/speaker}, {image: metallb/speaker-fips}]
    rules:
      - {apiGroups: [""], resources: [services, nodes], verbs: [list, watch]}
      - {apiGroups: [""], resources: [namespaces], verbs: [list, watch], sinceImage: "0.13.8"}
      # Earlier versions choose between Endpoints and EndpointSlices at their start.
      - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch], sinceImage: "0.14"}
      - {apiGroups: [metallb.io], resources: [servicel2statuses], verbs: [list, watch], sinceImage: "0.14.6"}
      - {apiGroups: [metallb.io], resources: [configurationstates], verbs: [list, watch], sinceImage: "0.15.3"}
      - &configuration
        apiGroups: [metallb.io]
        resources: [ipaddresspools, l2advertisements, bgpadvertisements, bgppeers, bfdprofiles, communities]
        namespaceFrom: workload
        verbs: [list, watch]
        sinceImage: "0.13"
        if: [*noFlag, *noVariable]
      - {<<: *configuration, resources: [servicebgpstatuses], sinceImage: "0.15"}
      - {<<: *configuration, apiGroups: [""], resources: [secrets]}
      - {<<: *configuration, apiGroups: [""], resources: [configmaps], sinceImage: "0.13.10"}
      - <<: *self
        sinceImage: "0.14.6"
        impact: The speaker cannot read its own pod, and exits at its start.
