{{- include "exporter.fillAdded" . }}
{{- if and .Values.rbac.create (eq .Values.distribution "openshift") (or .Values.node.workers.enabled .Values.node.controlPlane.enabled .Values.cluster.hostNetwork) }}
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
{{ include "exporter.metadata" (list . "" "") }}
allowHostDirVolumePlugin: true
allowHostIPC: false
allowHostNetwork: true
allowHostPID: false
allowHostPorts: true
allowPrivilegeEscalation: false
allowPrivilegedContainer: false
readOnlyRootFilesystem: true
requiredDropCapabilities: [ALL]
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
seccompProfiles: [runtime/default]
volumes: [configMap, emptyDir, hostPath, persistentVolumeClaim, projected, secret]
users:
  - system:serviceaccount:{{ .Release.Namespace }}:{{ include "exporter.account" . }}-node
  {{- if .Values.cluster.hostNetwork }}
  - system:serviceaccount:{{ .Release.Namespace }}:{{ include "exporter.account" . }}
  {{- end }}
{{- end }}
