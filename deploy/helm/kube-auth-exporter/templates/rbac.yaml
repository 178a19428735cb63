{{- include "exporter.fillAdded" . }}
{{- if .Values.cluster.enabled }}
{{- $impersonate := .Values.rbac.impersonate }}
{{- if and $impersonate.constrained (semverCompare "<1.36-0" .Capabilities.KubeVersion.Version) }}
{{- fail "rbac.impersonate.constrained needs Kubernetes 1.36" }}
{{- end }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
{{ include "exporter.metadata" (list . "" .Release.Namespace .Values.serviceAccount) }}
{{- end }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{- /* The annotation is how a command on a laptop finds the history. */}}
{{ include "exporter.metadata" (list . "" "" (dict "annotations" (dict "kube-auth-exporter/history" (include "exporter.history" .)))) }}
rules:
  # permission and binding
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews, selfsubjectaccessreviews], verbs: [create]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings, clusterroles, clusterrolebindings], verbs: [list, watch]}
  # discovery, and the workloads that are watched
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list]}
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets, deployments, statefulsets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [cronjobs], verbs: [list, watch]}
  - {nonResourceURLs: [/version, /readyz, /api/*, /apis/*], verbs: [get]}
  # certificate and apiserver
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kube-root-ca.crt, extension-apiserver-authentication, kubeadm-config], verbs: [get]}
  - {apiGroups: [""], resources: [endpoints], resourceNames: [kubernetes], verbs: [get]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [kubernetes], verbs: [get]}
  - {nonResourceURLs: [/.well-known/openid-configuration, /openid/v1/jwks, /metrics], verbs: [get]}
  # event and refusal
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  # csr
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [list]}
  # webhook and apiservice
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations], verbs: [list]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list]}
  - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [list]}
  - {apiGroups: [""], resources: [services], verbs: [get]}
  # secret, snapshot, diff and the history
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  {{- if and (kindIs "bool" .Values.rbac.podLogs) .Values.rbac.podLogs }}
  # refusal
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  {{- end }}
  {{- if eq .Values.distribution "openshift" }}
  # openshift
  - {apiGroups: [operator.openshift.io], resources: [kubeapiservers, kubecontrollermanagers, kubeschedulers, etcds], resourceNames: [cluster], verbs: [get]}
  - {apiGroups: [config.openshift.io], resources: [clusteroperators], resourceNames: [kube-apiserver, kube-controller-manager, kube-scheduler, etcd], verbs: [get]}
  {{- end }}
  {{- range $resource, $names := pick $impersonate "users" "groups" }}
  {{- if $names }}
  - {apiGroups: [""], resources: [{{ $resource }}], resourceNames: {{ toJson $names }}, verbs: [impersonate]}
  {{- end }}
  {{- end }}
  {{- if $impersonate.constrained }}
  - {apiGroups: [authorization.k8s.io], resources: [selfsubjectaccessreviews], verbs: ["impersonate-on:serviceaccount:create"]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "exporter.metadata" (list . "" "") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "exporter.name" . }}}
{{ include "exporter.subjects" . }}
{{- end }}
{{- end }}
