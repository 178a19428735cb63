{{- include "exporter.fillAdded" . }}
{{- if .Values.prometheusRule.enabled }}
{{- $settings := .Values.prometheusRule }}
{{- $file := .Files.Get "files/rules.yaml" | fromYaml }}
{{- /* The external URL leads to the Deployment, whose page has no agent's problems. */}}
{{- $pageLink := "{{ range printf `topk(1, instance:kubeauth_problem:described{cluster=%q, component=%q, kind=%q} and on (cluster, instance) kubeauth_cluster_scope)` $labels.cluster $labels.component $labels.kind | query }}EXTERNAL/status#{{ .Labels.id }}{{ end }}" }}
{{- $known := list }}
{{- range $group := $file.groups }}
{{- $kept := list }}
{{- range $rule := $group.rules }}
{{- with $settings.selector }}
{{- $_ := set $rule "expr" (replace `job=~".*kube-auth-exporter.*"` . $rule.expr) }}
{{- end }}
{{- if $rule.alert }}
{{- $known = append $known $rule.alert }}
{{- $override := get $settings.overrides $rule.alert | default dict }}
{{- $_ := mergeOverwrite $rule (pick $override "for") }}
{{- $_ := mergeOverwrite $rule.labels $settings.alertLabels }}
{{- /* Of two tiers, only the higher takes a new severity. */}}
{{- if not (contains `status="warning"` $rule.expr) }}
{{- $_ := mergeOverwrite $rule.labels (pick $override "severity") }}
{{- end }}
{{- /* The rules file links to a pod's own address, which no browser reaches. */}}
{{- $_ := unset $rule.annotations "runbook_url" }}
{{- with $.Values.externalURL | trimSuffix "/" }}
{{- $_ := set $rule.annotations "runbook_url" (printf "%s/runbooks/%s" . $rule.alert) }}
{{- if contains ":places" $rule.expr }}
{{- $_ := set $rule.annotations "status_url" (replace "EXTERNAL" . $pageLink) }}
{{- end }}
{{- end }}
{{- with $settings.runbookBaseURL }}
{{- $_ := set $rule.annotations "runbook_url" (printf "%s/docs/runbooks/%s.md" (trimSuffix "/" .) $rule.alert) }}
{{- end }}
{{- if eq (get $.Values.monitors.endpoint "scheme" | lower) "https" }}
{{- $_ := set $rule.annotations "description" ($rule.annotations.description | replace "/pods/" "/pods/https:" | replace "http://" "https://") }}
{{- end }}
{{- /* quote writes a Go string literal, so no name can end the template's action. */}}
{{- with $.Values.clusterName }}
{{- $names := printf "$externalLabels.cluster %s" (quote .) }}
{{- range $key := list "summary" "description" }}
{{- $_ := set $rule.annotations $key (get $rule.annotations $key | replace "$externalLabels.cluster" $names) }}
{{- end }}
{{- end }}
{{- end }}
{{- if not (has $rule.alert $settings.disabled) }}
{{- $kept = append $kept $rule }}
{{- end }}
{{- end }}
{{- $_ := set $group "rules" $kept }}
{{- end }}
{{- range concat $settings.disabled (keys $settings.overrides) }}
{{- if not (has . $known) }}
{{- fail (printf "prometheusRule: there is no alert %q" .) }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "exporter.metadata" (list . "" .Release.Namespace $settings) }}
spec:
  {{- toYaml $file | nindent 2 }}
{{- end }}
