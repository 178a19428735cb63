{{- include "exporter.fillAdded" . }}
{{- if .Values.dashboards.enabled }}
apiVersion: v1
kind: ConfigMap
{{ include "exporter.metadata" (list . "-dashboards" (.Values.dashboards.namespace | default .Release.Namespace) .Values.dashboards) }}
data:
  {{- (.Files.Glob "files/dashboards/*.json").AsConfig | nindent 2 }}
{{- end }}
