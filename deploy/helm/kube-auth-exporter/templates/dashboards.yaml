{{- if .Values.dashboards.enabled }}
apiVersion: v1
kind: ConfigMap
{{ include "exporter.metadata" (list . "-dashboards" .Release.Namespace) }}
    {{- with .Values.dashboards.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
data:
  {{- (.Files.Glob "files/dashboards/*.json").AsConfig | nindent 2 }}
{{- end }}
