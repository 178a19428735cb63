{{- include "exporter.fillAdded" . }}
{{- if .Values.cluster.enabled }}
{{- $scope := .Values.cluster }}
{{- $port := ternary (include "exporter.hostPort" (list . $scope.hostNetworkPort)) "10078" $scope.hostNetwork }}
apiVersion: v1
kind: ConfigMap
{{ include "exporter.metadata" (list . "" .Release.Namespace) }}
data:
  config.yaml: {{ toYaml $scope.config | quote }}
---
# The exporter fills it. It has no data here, so that no upgrade or sync puts any back.
apiVersion: v1
kind: ConfigMap
{{ include "exporter.metadata" (list . "-history" .Release.Namespace) }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "exporter.metadata" (list . "" .Release.Namespace) }}
spec:
  replicas: {{ $scope.replicas }}
  {{- if or $scope.hostNetwork $scope.stateVolume }}
  # A new pod may be unable to share a node's port, or a volume, with an old one.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels:
      {{- include "exporter.selector" . | nindent 6 }}
      app.kubernetes.io/component: cluster
  template:
    {{- include "exporter.podMetadata" (list . $scope "cluster") | nindent 4 }}
    spec:
      serviceAccountName: {{ include "exporter.account" . }}
      priorityClassName: {{ $scope.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") $scope.nodeSelector | toJson }}
      tolerations: {{ toJson $scope.tolerations }}
      {{- with $scope.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      {{- if $scope.topologySpreadConstraints }}
      topologySpreadConstraints: {{ toJson $scope.topologySpreadConstraints }}
      {{- else }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "exporter.selector" . | nindent 14 }}
              app.kubernetes.io/component: cluster
      {{- end }}
      {{- if $scope.hostNetwork }}
      hostNetwork: true
      dnsPolicy: Default
      {{- end }}
      {{- $user := ternary dict (dict "runAsUser" 65534 "fsGroup" 65534) (eq .Values.distribution "openshift") }}
      {{- include "exporter.podSecurity" (list $scope (set $user "runAsNonRoot" true)) | nindent 6 }}
      containers:
        - name: exporter
          args:
            - serve
            - --web.listen-address=:{{ $port }}
            - --state.configmap={{ include "exporter.history" . }}
            {{- include "exporter.args" (list . $scope) | nindent 12 }}
          env:
            {{- if $scope.stateVolume }}
            # Not a flag, so that a command that is run in the pod finds the file too.
            - {name: KUBEAUTH_STATE_FILE, value: /var/lib/kube-auth-exporter/state.json}
            {{- end }}
            {{- with $scope.apiServer.host }}
            - {name: KUBERNETES_SERVICE_HOST, value: {{ . | quote }}}
            - {name: KUBERNETES_SERVICE_PORT, value: {{ $scope.apiServer.port | quote }}}
            {{- end }}
            {{- with include "exporter.env" (list . $scope) | trim }}{{ nindent 12 . }}{{ end }}
          {{- include "exporter.container" (list . $scope $port) | nindent 10 }}
          {{- include "exporter.containerSecurity" (list $scope list) | nindent 10 }}
          volumeMounts:
            {{- include "exporter.mounts" . | nindent 12 }}
            {{- if $scope.stateVolume }}
            - {name: state, mountPath: /var/lib/kube-auth-exporter}
            {{- end }}
            {{- range $scope.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- range $scope.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
        {{- include "exporter.volumes" (list . "") | nindent 8 }}
        {{- with $scope.stateVolume }}
        - {{ merge (dict "name" "state") . | toJson }}
        {{- end }}
---
apiVersion: v1
kind: Service
{{ include "exporter.metadata" (list . "" .Release.Namespace) }}
spec:
  clusterIP: None
  selector:
    {{- include "exporter.selector" . | nindent 4 }}
    app.kubernetes.io/component: cluster
  ports:
    - {name: metrics, port: {{ $port }}, targetPort: metrics}
{{- if gt (int $scope.replicas) 1 }}
---
apiVersion: policy/{{ ternary "v1" "v1beta1" (semverCompare ">=1.21-0" .Capabilities.KubeVersion.Version) }}
kind: PodDisruptionBudget
{{ include "exporter.metadata" (list . "" .Release.Namespace) }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "exporter.selector" . | nindent 6 }}
      app.kubernetes.io/component: cluster
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
# Egress stays open: API servers and webhooks may be anywhere.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "exporter.metadata" (list . "" .Release.Namespace) }}
spec:
  podSelector:
    matchLabels:
      {{- include "exporter.selector" . | nindent 6 }}
      app.kubernetes.io/component: cluster
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: metrics}]
      from: {{ toJson .Values.networkPolicy.from }}
{{- end }}
{{- end }}
