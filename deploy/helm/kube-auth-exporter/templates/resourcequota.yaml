{{- include "exporter.fillAdded" . }}
{{- $enabled := (.Values.resourceQuota | default dict).enabled }}
{{- if ternary $enabled (and (eq .Values.distribution "gke") (ne .Release.Namespace "kube-system")) (kindIs "bool" $enabled) }}
# GKE admits a pod of these classes only where a quota names them. It limits nothing.
apiVersion: v1
kind: ResourceQuota
{{ include "exporter.metadata" (list . "" .Release.Namespace) }}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical, system-node-critical]}
{{- end }}
