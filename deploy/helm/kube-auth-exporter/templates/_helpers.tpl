{{- define "exporter.name" -}}
{{- $chart := .Values.nameOverride | default .Chart.Name -}}
{{- $name := .Values.fullnameOverride | default (ternary .Release.Name (printf "%s-%s" .Release.Name $chart) (contains $chart .Release.Name)) -}}
{{- /* Leaves room for "-control-plane" in a name of 63. */ -}}
{{- $name | trunc 49 | trimSuffix "-" -}}
{{- end -}}

{{- define "exporter.account" -}}
{{- .Values.serviceAccount.name | default (include "exporter.name" .) -}}
{{- end -}}

{{/* Takes the root and a port of the host. OpenShift opens only 9000 to 9999 between nodes. */}}
{{- define "exporter.hostPort" -}}
{{- $port := int (index . 1) -}}
{{- ternary (sub $port 1000) $port (and (eq (index . 0).Values.distribution "openshift") (or (eq $port 10078) (eq $port 10079))) -}}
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

{{/* Takes the root, a suffix for the name, and a namespace, which may be empty. A fourth item may have a name, labels and annotations. */}}
{{- define "exporter.metadata" -}}
{{- $ := index . 0 -}}
{{- $own := ternary (last .) dict (gt (len .) 3) -}}
metadata:
  name: {{ $own.name | default (include "exporter.name" $) }}{{ index . 1 }}
  {{- with index . 2 }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- merge dict ($own.labels | default dict) ($own.additionalLabels | default dict) (include "exporter.labels" $ | fromYaml) | toYaml | nindent 4 }}
  {{- with merge dict ($own.annotations | default dict) ($.Values.commonAnnotations | default dict) }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end -}}

{{/* Takes the root, a scope's values and the name of its component. */}}
{{- define "exporter.podMetadata" -}}
{{- $scope := index . 1 -}}
metadata:
  labels:
    {{- merge (dict "app.kubernetes.io/component" (index . 2)) (include "exporter.labels" (index . 0) | fromYaml) ($scope.podLabels | default dict) | toYaml | nindent 4 }}
  {{- with $scope.podAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end -}}

{{/* Takes a scope's values and the chart's own settings. */}}
{{- define "exporter.podSecurity" -}}
{{- $scope := index . 0 -}}
securityContext: {{ mergeOverwrite (dict "seccompProfile" (dict "type" "RuntimeDefault")) (index . 1) ($scope.securityContext | default dict) ($scope.podSecurityContext | default dict) | toJson }}
{{- end -}}

{{/* Takes a scope's values and the capabilities to keep. */}}
{{- define "exporter.containerSecurity" -}}
{{- $own := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) -}}
{{- with index . 1 }}{{ $_ := set $own.capabilities "add" . }}{{ end -}}
securityContext: {{ mergeOverwrite $own ((index . 0).containerSecurityContext | default dict) | toJson }}
{{- end -}}

{{/* Takes the root and a scope's values. */}}
{{- define "exporter.env" -}}
{{- with (index . 0).Values.clusterName }}
- {name: KUBEAUTH_CLUSTER_NAME, value: {{ . | quote }}}
{{- end }}
{{- range (index . 1).extraEnv }}
- {{ toJson . }}
{{- end }}
{{- end -}}

{{- define "exporter.subjects" -}}
subjects:
  - {kind: ServiceAccount, name: {{ include "exporter.account" . }}, namespace: {{ .Release.Namespace | quote }}}
{{- end -}}

{{/* What both scopes' containers share. Takes the root, a scope's values and its port. */}}
{{- define "exporter.container" -}}
{{- $ := index . 0 -}}
{{- $image := $.Values.image -}}
{{- $name := list ($image.registry | default ($.Values.global | default dict).imageRegistry) $image.repository | compact | join "/" -}}
image: {{ list (printf "%s:%s" $name ($image.tag | default $.Chart.AppVersion)) $image.digest | compact | join "@" | quote }}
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

{{/* The ConfigMap that holds the history, as namespace/name. */}}
{{- define "exporter.history" -}}
{{ .Release.Namespace }}/{{ include "exporter.name" . }}-history
{{- end -}}

{{/* Is not empty if the unprivileged agent runs on control-plane nodes. */}}
{{- define "exporter.readsCertificates" -}}
{{- $host := get (.Files.Get "files/distributions.yaml" | fromYaml) .Values.distribution -}}
{{- if and $host.certificates .Values.node.certificates.enabled (not .Values.node.controlPlane.enabled) }}true{{ end -}}
{{- end -}}
