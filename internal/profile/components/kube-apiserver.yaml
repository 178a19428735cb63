components:
  - name: kube-apiserver
    impact: Clients cannot verify the API server, and refuse to talk to it.
    certificates:
      - connection: server
        trustedBy: {connection: ca}
      - connection: ca
      - connection: service
        trustedBy: &pod-ca
          configMap: {namespace: kube-system, name: kube-root-ca.crt, key: ca.crt}
        optional: true
        impact: &pods Pods cannot verify the API server, so add-ons and operators lose access to it.
      - <<: *pod-ca
        optional: true
        impact: *pods
      - configMap: {namespace: kube-system, name: extension-apiserver-authentication, key: client-ca-file}
        optional: true
        impact: Client certificates are refused, so kubelets and the control plane cannot log in.
      - configMap: {namespace: kube-system, name: extension-apiserver-authentication, key: requestheader-client-ca-file}
        optional: true
        impact: Aggregated APIs such as metrics refuse the API server, so autoscaling and namespace deletion stall.
