{{- include "exporter.fillAdded" . }}
{{- if .Values.cluster.enabled }}
{{- $scope := .Values.cluster }}
apiVersion: v1
kind: Pod
{{- $labels := merge (dict "app.kubernetes.io/component" "test") ($scope.podLabels | default dict) }}
{{ include "exporter.metadata" (list . "-test" .Release.Namespace (dict "labels" $labels "annotations" (merge (dict "helm.sh/hook" "test") ($scope.podAnnotations | default dict)))) }}
spec:
  restartPolicy: Never
  serviceAccountName: {{ include "exporter.account" . }}
  imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
  nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") $scope.nodeSelector | toJson }}
  tolerations: {{ toJson $scope.tolerations }}
  {{- with ($scope.affinity | default dict).nodeAffinity }}
  affinity: {nodeAffinity: {{ toJson . }}}
  {{- end }}
  {{- if $scope.hostNetwork }}
  hostNetwork: true
  dnsPolicy: Default
  {{- end }}
  {{- $user := ternary dict (dict "runAsUser" 65534 "fsGroup" 65534) (eq .Values.distribution "openshift") }}
  {{- include "exporter.podSecurity" (list $scope (set $user "runAsNonRoot" true)) | nindent 2 }}
  containers:
    - name: check
      args:
        - check
        - --fail-on=failing
        {{- include "exporter.args" (list . $scope) | nindent 8 }}
      env:
        {{- with $scope.apiServer.host }}
        - {name: KUBERNETES_SERVICE_HOST, value: {{ . | quote }}}
        - {name: KUBERNETES_SERVICE_PORT, value: {{ $scope.apiServer.port | quote }}}
        {{- end }}
        {{- with include "exporter.env" (list . $scope) | trim }}{{ nindent 8 . }}{{ end }}
      {{- pick (include "exporter.container" (list . $scope 0) | fromYaml) "image" "imagePullPolicy" "resources" | toYaml | nindent 6 }}
      {{- include "exporter.containerSecurity" (list $scope list) | nindent 6 }}
      volumeMounts:
        - {name: config, mountPath: /etc/kube-auth-exporter/config, readOnly: true}
        {{- range $scope.extraVolumeMounts }}
        - {{ toJson . }}
        {{- end }}
  volumes:
    - name: config
      configMap: {name: {{ include "exporter.name" . }}}
    {{- range $scope.extraVolumes }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
