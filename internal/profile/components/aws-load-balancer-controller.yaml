# The Gateway API's controllers run only where its resources are served, and are left
# out. So is all but the leader's lock with --watch-namespace. Version 1 is another
# program under the same old image name.
components:
  - name: aws-load-balancer-controller
    impact: Load balancers are neither created nor changed, and keep sending traffic to pods that are gone.
    workload:
      kind: Deployment
      containers:
        - {image: aws-load-balancer-controller}
        - {image: eks/aws-load-balancer-controller}
        - {image: aws-load-balancer-controller-fips}
        - {image: amazon/aws-alb-ingress-controller}
    rules:
      - &lock
        apiGroups: [coordination.k8s.io]
        resources: [leases]
        namespaceFrom: workload
        resourceNames: [aws-load-balancer-controller-leader]
        verbs: [get, update]
        sinceImage: "2.5"
        if:
          - {flag: enable-leader-election, is: ["", "true"]}
          - {flag: leader-election-id, is: ["", aws-load-balancer-controller-leader]}
          - {flag: leader-election-namespace, is: [""]}
        impact: No controller can be leader, so load balancers and their targets go stale.
      - {<<: *lock, apiGroups: [""], resources: [configmaps], sinceImage: "2.0", beforeImage: "2.8.1"}
      - &informer
        apiGroups: [""]
        resources: [services, pods, nodes]
        verbs: [list, watch]
        sinceImage: "2.0"
        if: [&everywhere {flag: watch-namespace, is: [""]}]
      - {<<: *informer, apiGroups: [networking.k8s.io], resources: [ingresses]}
      - {<<: *informer, apiGroups: [networking.k8s.io], resources: [ingressclasses], sinceImage: "2.2"}
      - {<<: *informer, apiGroups: [elbv2.k8s.aws], resources: [ingressclassparams], sinceImage: "2.2"}
      - {<<: *informer, apiGroups: [elbv2.k8s.aws], resources: [targetgroupbindings], verbs: [list, watch, create, patch]}
      # EndpointSlices are the default since 2.14.
      - {<<: *informer, resources: [endpoints], beforeImage: "2.14", if: [*everywhere, &unset {flag: enable-endpoint-slices, is: [""]}]}
      - {<<: *informer, resources: [endpoints], if: [*everywhere, {flag: enable-endpoint-slices, is: ["false"]}]}
      - &slices {<<: *informer, apiGroups: [discovery.k8s.io], resources: [endpointslices], sinceImage: "2.14", if: [*everywhere, *unset]}
      - {<<: *slices, sinceImage: "2.3", if: [*everywhere, {flag: enable-endpoint-slices, is: ["true"]}]}
      - <<: *informer
        apiGroups: [networking.k8s.io]
        resources: [ingresses, ingresses/status]
        verbs: [patch]
        impact: New Ingresses get no load balancer, or are not given its address.
      # A feature gate can turn off the controller of Services.
      - <<: *informer
        resources: [services, services/status]
        verbs: [patch]
        if: [*everywhere, {flag: feature-gates, is: [""]}]
        impact: New Services get no load balancer, or are not given its address.
