# The chart's defaults, for kubeadm. Set your image, then: kubectl apply -k deploy/manifests
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - kube-auth-exporter.yaml
images:
  - {name: kube-auth-exporter, newName: registry.example/kube-auth-exporter}
