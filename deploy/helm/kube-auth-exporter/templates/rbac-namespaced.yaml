{{- include "exporter.fillAdded" . }}
{{- /* A name in a ClusterRole would be granted in every namespace, so these are Roles. */}}
{{- if and .Values.cluster.enabled .Values.rbac.create }}
{{- $rbac := .Values.rbac }}
{{- $secrets := $rbac.secrets }}
{{- $rules := dict }}
{{- if eq .Values.distribution "openshift" }}
{{- /* Revisioned copies have no fixed names. */}}
{{- range list "config-managed" "kube-apiserver" "kube-apiserver-operator" "kube-controller-manager" "kube-controller-manager-operator" }}
{{- $_ := set $rules (printf "openshift-%s" .) (list (dict "apiGroups" (list "") "resources" (list "configmaps") "verbs" (list "get"))) }}
{{- end }}
{{- if $rbac.openShiftSecrets }}
{{- $secrets = concat $secrets (.Files.Get "files/openshift-secrets.yaml" | fromYamlArray) }}
{{- end }}
{{- end }}
{{- $configMaps := $rbac.configMaps }}
{{- if eq .Values.distribution "eks" }}
{{- $configMaps = append $configMaps "kube-system/aws-auth" | uniq }}
{{- end }}
{{- $actAs := ternary (list "authentication.k8s.io" "impersonate:serviceaccount") (list "" "impersonate") $rbac.impersonate.constrained }}
{{- range list
  (list $secrets "secrets" "" "get")
  (list $configMaps "configmaps" "" "get")
  (list $rbac.serviceAccounts "serviceaccounts" "" "get")
  (concat (list $rbac.impersonate.serviceAccounts "serviceaccounts") $actAs) }}
{{- $grant := . }}
{{- range index $grant 0 }}
{{- $rule := dict "resources" (list (index $grant 1)) "apiGroups" (list (index $grant 2)) "verbs" (list (index $grant 3)) "resourceNames" (list (base .)) }}
{{- $_ := set $rules (dir .) (append (get $rules (dir .) | default list) $rule) }}
{{- end }}
{{- end }}
{{- /* The one object that it may write. */}}
{{- $history := dict "apiGroups" (list "") "resources" (list "configmaps") "verbs" (list "get" "update") "resourceNames" (list (base (include "exporter.history" .))) }}
{{- $_ := set $rules .Release.Namespace (append (get $rules .Release.Namespace | default list) $history) }}
{{- range $rbac.secretNamespaces }}
{{- $_ := set $rules . (append (get $rules . | default list) (dict "apiGroups" (list "") "resources" (list "secrets") "verbs" (list "list"))) }}
{{- end }}
{{- if kindIs "slice" $rbac.podLogs }}
{{- range $rbac.podLogs }}
{{- $_ := set $rules . (append (get $rules . | default list) (dict "apiGroups" (list "") "resources" (list "pods/log") "verbs" (list "get"))) }}
{{- end }}
{{- end }}
{{- range $namespace, $granted := $rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "exporter.metadata" (list $ "" $namespace) }}
rules:
  {{- range $granted }}
  - {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "exporter.metadata" (list $ "" $namespace) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "exporter.name" $ }}}
{{ include "exporter.subjects" $ }}
{{- end }}
{{- end }}
