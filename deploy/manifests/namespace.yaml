apiVersion: v1
kind: Namespace
metadata:
  name: kube-auth-exporter
  labels:
    # The agents use the host's network and files.
    pod-security.kubernetes.io/enforce: privileged
