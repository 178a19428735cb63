# Before 1.8 the leader's lock was also a ConfigMap, and is left out.
components:
  - name: cert-manager
    impact: Certificates are neither issued nor renewed.
    workload:
      kind: Deployment
      containers: [{image: cert-manager-controller}, {image: jetstack/cert-manager-controller}]
    rules:
      - &lease
        apiGroups: [coordination.k8s.io]
        resources: [leases]
        namespaceFrom: leader-election
        resourceNames: [cert-manager-controller]
        verbs: [get, update]
        sinceImage: "1.8"
        impact: No controller can be leader, so certificates are neither issued nor renewed.
      - {apiGroups: [cert-manager.io], resources: [certificates, certificaterequests, issuers], namespaceFrom: watched, verbs: [list, watch]}
      - {apiGroups: [cert-manager.io], resources: [clusterissuers], verbs: [list, watch], when: all-namespaces}
      - {apiGroups: [cert-manager.io], resources: [certificaterequests], namespaceFrom: watched, verbs: [create]}
      - {apiGroups: [cert-manager.io], resources: [certificates/status, certificaterequests/status], namespaceFrom: watched, verbs: [update]}
      - {apiGroups: [""], resources: [secrets], namespaceFrom: watched, verbs: [list, watch, create]}

  - name: cert-manager-cainjector
    impact: Webhooks are not given their new CA, so the API server stops trusting them when it is rotated.
    workload:
      kind: Deployment
      containers: [{image: cert-manager-cainjector}, {image: jetstack/cert-manager-cainjector}]
    rules:
      - <<: *lease
        resourceNames: [cert-manager-cainjector-leader-election]
        impact: No injector can be leader, so webhooks are not given their new CA.
      - {apiGroups: [""], resources: [secrets], namespaceFrom: watched, verbs: [list, watch]}
      - apiGroups: [admissionregistration.k8s.io]
        resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
        verbs: [list, watch, update]

  - name: cert-manager-webhook
    impact: The webhook has no certificate to serve after a restart, so cert-manager's resources cannot be created or changed.
    workload:
      kind: Deployment
      containers: [{image: cert-manager-webhook}, {image: jetstack/cert-manager-webhook}]
    rules:
      - apiGroups: [""]
        resources: [secrets]
        namespaceFrom: workload
        resourceNameFrom: cert-manager-webhook-ca
        verbs: [list, watch, update]
