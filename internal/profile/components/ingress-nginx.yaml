# It starts without IngressClasses if it is refused them. With --watch-namespace,
# its role may be a namespace's, so the rules for all namespaces are left out.
#
# Rancher's older tags, such as nginx-1.2.0-rancher1, show no version and count as
# the newest. They date from before Kubernetes 1.26, hence the bounds on the Kubernetes version.
components:
  - name: ingress-nginx
    impact: Routes go stale, and a restarted controller serves no traffic.
    workload:
      containers:
        - {image: ingress-nginx/controller}
        - {image: ingress-nginx/controller-chroot}
        - {image: ingress-nginx/controller-fips}
        - {image: nginx-ingress-controller}
        - {image: rancher/nginx-ingress-controller}
    rules:
      - apiGroups: [""]
        resources: [pods]
        namespaceFrom: workload
        verbs: [get]
        if: [&local {flag: apiserver-host, is: [""]}]
        impact: The controller cannot read its own pod, and exits at its start.
      - &informer
        apiGroups: [""]
        resources: [services, secrets, configmaps]
        verbs: [list, watch]
        if: [*local, &everywhere {flag: watch-namespace, is: [""]}]
      - {<<: *informer, apiGroups: [networking.k8s.io], resources: [ingresses], sinceImage: "1.0"}
      - {<<: *informer, resources: [endpoints], beforeImage: "1.4"}
      - <<: *informer
        apiGroups: [discovery.k8s.io]
        resources: [endpointslices]
        sinceImage: "1.4"
        beforeImage: "2.0"
        impact: &lost The controller does not learn where pods are, so requests fail or go to pods that are gone.
      # The same for an image with no version.
      - {<<: *informer, apiGroups: [discovery.k8s.io], resources: [endpointslices], sinceImage: "2.0", since: "1.26", impact: *lost}
      - {<<: *informer, resources: [namespaces], if: [*local, {flag: watch-namespace-selector, isNot: [""]}]}
      - apiGroups: [networking.k8s.io]
        resources: [ingresses/status]
        verbs: [update]
        sinceImage: "1.0"
        if:
          - *local
          - *everywhere
          - {flag: watch-namespace-selector, is: [""]}
          - &reports {flag: update-status, is: ["", "true"]}
          - &elects {flag: disable-leader-election, is: ["", "false"]}
        severity: warning
        impact: Ingresses are not given their address, so DNS records that follow it are missing or stale.
      # The lease has the name in --election-id. These are the default and the charts'.
      - &lease
        apiGroups: [coordination.k8s.io]
        resources: [leases]
        namespaceFrom: workload
        resourceNames: [ingress-controller-leader]
        verbs: [get, update]
        sinceImage: "1.3"
        since: "1.26"
        if: [*local, *reports, *elects, {flag: election-id, is: ["", ingress-controller-leader]}]
        severity: warning
        impact: No controller can be leader, so Ingresses are not given their address.
      - <<: *lease
        resourceNames: [ingress-nginx-leader]
        if: [*local, *reports, *elects, {flag: election-id, is: [ingress-nginx-leader]}]
      - <<: *lease
        resourceNames: [rke2-ingress-nginx-leader]
        if: [*local, *reports, *elects, {flag: election-id, is: [rke2-ingress-nginx-leader]}]
