# Only the DaemonSet has a service account: the static pod uses a kubeconfig of its
# host. Its manifests set variables rather than flags, so the rules follow those.
components:
  - name: kube-vip
    impact: Addresses of LoadBalancer Services are not announced.
    workload:
      kind: DaemonSet
      containers:
        - {image: kube-vip}
        - {image: kube-vip/kube-vip}
        - {image: kube-vip-iptables}
        - {image: kube-vip/kube-vip-iptables}
    rules:
      # It watches without listing first.
      - &services
        apiGroups: [""]
        resources: [services]
        verbs: [watch]
        if:
          - &ownAccount {env: k8s_config_file, is: [""]}
          - &balances {env: svc_enable, is: ["true"]}
          - &everywhere {env: svc_namespace, is: [""]}
      - &updates
        <<: *services
        verbs: [get, update]
        if: [*ownAccount, *balances, *everywhere, {env: disable_service_updates, is: ["", "false"]}]
        impact: LoadBalancer Services are not given their address, and stay pending.
      - {<<: *updates, resources: [services/status], verbs: [update]}
      # Before 1.2, whether it needs a Service's endpoints depends on the Service.
      - <<: *services
        apiGroups: [discovery.k8s.io]
        resources: [endpointslices]
        sinceImage: "1.2"
        if: [*ownAccount, *balances, *everywhere, {env: enable_endpoints, is: ["", "false"]}, {flag: enableEndpoints, is: ["", "false"]}]
      - <<: *services
        resources: [endpoints]
        sinceImage: "1.2"
        if: [*ownAccount, *balances, *everywhere, {env: enable_endpoints, is: ["true"]}]
      - apiGroups: [coordination.k8s.io]
        resources: [leases]
        verbs: [get, create, update]
        if:
          - *ownAccount
          - *balances
          - *everywhere
          - &leases {flag: leaderElectionType, is: ["", kubernetes]}
          - {env: svc_election, is: ["true"]}
        impact: No node can be a Service's leader, so its address is not announced.
      - &lease
        apiGroups: [coordination.k8s.io]
        resources: [leases]
        namespaceFrom: workload
        resourceNames: [plndr-svcs-lock]
        verbs: [get, update]
        sinceImage: "1.1"
        if:
          - *ownAccount
          - *balances
          - *leases
          - &arp {env: vip_arp, is: ["true"]}
          - &shared {env: svc_election, is: ["", "false"]}
          - &sharedByFlag {flag: servicesElection, is: ["", "false"]}
          - &servicesName {env: svc_leasename, is: ["", plndr-svcs-lock]}
          - &noServicesName {flag: servicesLeaseName, is: [""]}
        impact: No node can be leader, so addresses of LoadBalancer Services are not announced.
      # Before 1.1, cp_enable can move the leases to cp_namespace.
      - <<: *lease
        sinceImage: "0.5"
        beforeImage: "1.1"
        if: [*ownAccount, *balances, *leases, *arp, *shared, *sharedByFlag, *servicesName, *noServicesName, {env: cp_enable, is: ["", "false"]}]
      - <<: *lease
        resourceNames: [plndr-cp-lock]
        if:
          - *ownAccount
          - *leases
          - *arp
          - &controlPlane {env: cp_enable, is: ["true"]}
          - &usualName {env: vip_leasename, is: ["", plndr-cp-lock]}
          - &noName {flag: leaseName, is: [""]}
        impact: &unreachable No node can be leader, so the API server's virtual address is not announced.
      - apiGroups: [coordination.k8s.io]
        resources: [leases]
        namespace: kube-system
        resourceNames: [plndr-cp-lock]
        verbs: [get, update]
        beforeImage: "1.1"
        if: [*ownAccount, *leases, *arp, *controlPlane, *usualName, *noName, {env: cp_namespace, is: [kube-system]}]
        impact: *unreachable
