{{- define "exporter.name" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) -}}
{{- /* Leaves room for "-control-plane" in a name of 63. */ -}}
{{- $name | trunc 49 | trimSuffix "-" -}}
{{- end -}}

{{- define "exporter.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "exporter.labels" -}}
{{ include "exporter.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- with .Values.commonLabels }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/* Takes the root, a suffix for the name, and a namespace, which may be empty. */}}
{{- define "exporter.metadata" -}}
{{- $ := index . 0 -}}
metadata:
  name: {{ include "exporter.name" $ }}{{ index . 1 }}
  {{- with index . 2 }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "exporter.labels" $ | nindent 4 }}
{{- end -}}

{{- define "exporter.subjects" -}}
subjects:
  - {kind: ServiceAccount, name: {{ include "exporter.name" . }}, namespace: {{ .Release.Namespace | quote }}}
{{- end -}}

{{/* What both scopes' containers share. Takes the root, a scope's values and its port. */}}
{{- define "exporter.container" -}}
{{- $ := index . 0 -}}
image: {{ printf "%s:%s" $.Values.image.repository ($.Values.image.tag | default $.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
ports:
  - {name: metrics, containerPort: {{ index . 2 }}}
{{- range $probe, $path := dict "livenessProbe" "/-/healthy" "readinessProbe" "/-/ready" }}
{{ $probe }}:
  {{- if $.Values.web.secretName }}
  {{- /* The kubelet has no password or client certificate. */}}
  tcpSocket: {port: metrics}
  {{- else }}
  httpGet: {path: {{ $path }}, port: metrics}
  {{- end }}
  timeoutSeconds: 5
{{- end }}
resources:
  {{- toYaml (index . 1).resources | nindent 2 }}
{{- end -}}

{{/* Takes the root and a scope's values. */}}
{{- define "exporter.args" -}}
- --config.file=/etc/kube-auth-exporter/config/config.yaml
{{- if (index . 0).Values.web.secretName }}
- --web.config.file=/etc/kube-auth-exporter/web/web-config.yaml
{{- end }}
{{- range (index . 1).extraArgs }}
- {{ . | quote }}
{{- end }}
{{- end -}}

{{- define "exporter.mounts" -}}
- {name: config, mountPath: /etc/kube-auth-exporter/config, readOnly: true}
{{- if .Values.web.secretName }}
- {name: web, mountPath: /etc/kube-auth-exporter/web, readOnly: true}
{{- end }}
{{- end -}}

{{/* Takes the root, and the suffix of a scope's ConfigMap. */}}
{{- define "exporter.volumes" -}}
{{- $ := index . 0 -}}
- name: config
  configMap: {name: {{ include "exporter.name" $ }}{{ index . 1 }}}
{{- with $.Values.web.secretName }}
- name: web
  secret: {secretName: {{ . | quote }}}
{{- end }}
{{- end -}}
