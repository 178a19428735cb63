{{- if .Values.prometheusRule.enabled }}
{{- $settings := .Values.prometheusRule }}
{{- $file := .Files.Get "files/rules.yaml" | fromYaml }}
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
{{- with $settings.runbookBaseURL }}
{{- $_ := set $rule.annotations "runbook_url" (printf "%s/%s" (trimSuffix "/" .) $rule.annotations.runbook_url) }}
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
