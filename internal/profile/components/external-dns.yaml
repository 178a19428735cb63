# Each --source has its own informers, and it exits if one of them does not sync.
# Every flag can also be an environment variable. Setting one turns off the rules that it could change.
components:
  - name: external-dns
    impact: DNS records are no longer created, changed or removed.
    workload:
      containers: [{image: external-dns}, {image: external-dns/external-dns}, {image: external-dns-fips}]
    rules:
      - &service
        apiGroups: [""]
        resources: [services]
        namespaceFrom: watched
        verbs: [list, watch]
        if:
          - &local {flag: server, is: [""]}
          - &ownAccount {env: EXTERNAL_DNS_KUBECONFIG, is: [""]}
          - &byFlag {env: EXTERNAL_DNS_NAMESPACE, is: [""]}
          - &services {flag: source, has: service}
      # Since 0.19, a filter on the Services' types can make the rest unnecessary.
      - {<<: *service, resources: [pods, endpoints], beforeImage: "0.18"}
      - {<<: *service, resources: [pods], sinceImage: "0.18", beforeImage: "0.19"}
      - {<<: *service, apiGroups: [discovery.k8s.io], resources: [endpointslices], sinceImage: "0.18", beforeImage: "0.19"}
      - &unfiltered
        <<: *service
        resources: [pods]
        sinceImage: "0.19"
        if: &allTypes
          - *local
          - *ownAccount
          - *byFlag
          - *services
          - {flag: service-type-filter, is: [""]}
          - {env: EXTERNAL_DNS_SERVICE_TYPE_FILTER, is: [""]}
      - {<<: *unfiltered, apiGroups: [discovery.k8s.io], resources: [endpointslices]}
      # Many roles let it list nodes but not watch them, and it still works.
      - &nodes {apiGroups: [""], resources: [nodes], verbs: [list], sinceImage: "0.7", when: all-namespaces, if: *allTypes}
      - {<<: *nodes, if: [*local, *ownAccount, *byFlag, {flag: source, has: node}]}
      - {<<: *service, resources: [pods], if: [*local, *ownAccount, *byFlag, {flag: source, has: pod}]}
      - <<: *service
        apiGroups: [networking.k8s.io]
        resources: [ingresses]
        sinceImage: "0.10"
        if: [*local, *ownAccount, *byFlag, {flag: source, has: ingress}]
      - <<: *service
        apiGroups: [externaldns.k8s.io]
        resources: [dnsendpoints]
        verbs: [list]
        if:
          - *local
          - *ownAccount
          - *byFlag
          - {flag: source, has: crd}
          - {flag: crd-source-apiversion, is: ["", externaldns.k8s.io/v1alpha1]}
          - {flag: crd-source-kind, is: ["", DNSEndpoint]}
          - {env: EXTERNAL_DNS_CRD_SOURCE_APIVERSION, is: [""]}
          - {env: EXTERNAL_DNS_CRD_SOURCE_KIND, is: [""]}
      - <<: *service
        apiGroups: [gateway.networking.k8s.io]
        resources: [httproutes]
        if: [*local, *ownAccount, *byFlag, &httpRoutes {flag: source, has: gateway-httproute}]
      - &gateways
        apiGroups: [gateway.networking.k8s.io]
        resources: [gateways]
        verbs: [list, watch]
        when: all-namespaces
        if:
          - *local
          - *ownAccount
          - *byFlag
          - *httpRoutes
          - {flag: gateway-namespace, is: [""]}
          - {env: EXTERNAL_DNS_GATEWAY_NAMESPACE, is: [""]}
      - {<<: *gateways, apiGroups: [""], resources: [namespaces]}
