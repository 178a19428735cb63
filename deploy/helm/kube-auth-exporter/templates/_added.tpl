{{/*
helm upgrade --reuse-values puts the installed chart's defaults in place of this one's.
So each value that was added since the first release has its default here too,
and each template starts by including this.
*/}}
{{- define "exporter.fillAdded" -}}
{{- $second := include "exporter.addedInSecondRelease" . | fromYaml -}}
{{- $absent := dict -}}
{{- range $path, $default := $second -}}
{{- $parent := $.Values -}}
{{- range initial (splitList "." $path) }}{{ $parent = get $parent . | default dict }}{{ end -}}
{{- if not (hasKey $parent (last (splitList "." $path))) }}{{ $_ := set $absent $path $default }}{{ end -}}
{{- end -}}
{{- $fill := include "exporter.addedSince" . | fromYaml -}}
{{- /* Helm also removes a value that the user sets to null. Only the first release's defaults lack most of these. */ -}}
{{- if gt (mul 2 (len $absent)) (len $second) }}{{ range $path, $default := $absent }}{{ $_ := set $fill $path $default }}{{ end }}{{ end -}}
{{- range $path, $default := $fill -}}
{{- $parent := $.Values -}}
{{- range initial (splitList "." $path) -}}
{{- $parent = get (set $parent . (get $parent . | default dict)) . -}}
{{- end -}}
{{- $key := last (splitList "." $path) -}}
{{- if not (hasKey $parent $key) }}{{ $_ := set $parent $key $default }}{{ end -}}
{{- end -}}
{{- end -}}

{{/* A new value goes here. Null cannot be told from absent, so it gives the default. */}}
{{- define "exporter.addedSince" -}}
node.certificates.enabled: true
{{- end -}}

{{- define "exporter.addedInSecondRelease" -}}
clusterName: ""
externalURL: ""
nameOverride: ""
fullnameOverride: ""
image.registry: ""
image.digest: ""
commonAnnotations: {}
extraObjects: []
serviceAccount.create: true
serviceAccount.name: ""
serviceAccount.annotations: {}
resourceQuota.enabled: null
cluster.stateVolume: {}
node.controlPlane.auditLog: ""
node.tolerations: [{operator: Exists}]
{{- range list "cluster" "node" }}
{{ . }}.affinity: {}
{{ . }}.topologySpreadConstraints: []
{{ . }}.podAnnotations: {}
{{ . }}.podLabels: {}
{{ . }}.podSecurityContext: {}
{{ . }}.containerSecurityContext: {}
{{ . }}.extraEnv: []
{{ . }}.extraVolumes: []
{{ . }}.extraVolumeMounts: []
{{- end }}
rbac.create: true
rbac.secretNamespaces: []
rbac.podLogs: false
monitors.labels: {}
prometheusRule.labels: {}
dashboards.namespace: ""
dashboards.annotations: {}
{{- end -}}
