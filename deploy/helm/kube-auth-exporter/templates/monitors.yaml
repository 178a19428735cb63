{{- include "exporter.fillAdded" . }}
{{- if .Values.monitors.enabled }}
{{- $endpoint := merge (dict "port" "metrics") .Values.monitors.endpoint }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "exporter.metadata" (list . "" .Release.Namespace .Values.monitors) }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "exporter.selector" . | nindent 6 }}
  endpoints:
    - {{ merge (dict "relabelings" .Values.monitors.relabelings) $endpoint | toJson }}
---
{{- $node := dict "action" "replace" "sourceLabels" (list "__meta_kubernetes_pod_node_name") "targetLabel" "node" }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "exporter.metadata" (list . "-node" .Release.Namespace .Values.monitors) }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "exporter.selector" . | nindent 6 }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [worker, certificates, control-plane]}
  podMetricsEndpoints:
    - {{ merge (dict "relabelings" (prepend .Values.monitors.relabelings $node)) $endpoint | toJson }}
{{- end }}
