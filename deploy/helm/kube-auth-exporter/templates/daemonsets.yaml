{{- $scope := .Values.node }}
{{- $host := get (.Files.Get "files/distributions.yaml" | fromYaml) .Values.distribution }}
{{- $roles := list "node-role.kubernetes.io/control-plane" "node-role.kubernetes.io/master" "node-role.kubernetes.io/controlplane" "node-role.kubernetes.io/etcd" }}
{{- if or $scope.workers.enabled $scope.controlPlane.enabled }}
# It has no rights and no token. OpenShift binds the pods' SCC to it.
apiVersion: v1
kind: ServiceAccount
{{ include "exporter.metadata" (list . "-node" .Release.Namespace) }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
{{ include "exporter.metadata" (list . "-node" .Release.Namespace) }}
data:
  config.yaml: {{ toYaml $scope.config | quote }}
{{- end }}

{{- range $role, $enabled := dict "worker" $scope.workers.enabled "control-plane" $scope.controlPlane.enabled }}
{{- if $enabled }}
{{- $mounts := ternary $host.worker $host.controlPlane (eq $role "worker") }}
{{- range $scope.extraHostPaths }}
{{- $mounts = append $mounts (dict "path" . "type" "DirectoryOrCreate") }}
{{- end }}
{{- $auditLog := ternary "" $scope.controlPlane.auditLog (eq $role "worker") }}
{{- $isMounted := false }}
{{- range $mounts }}
{{- $isMounted = or $isMounted (hasPrefix (printf "%s/" .path) ($auditLog | default "")) }}
{{- end }}
{{- if and $auditLog (not $isMounted) }}
{{- if regexMatch "^/(run|var/run|var/lib/kubelet)/" (clean $auditLog) }}
{{- fail "node.controlPlane.auditLog: that directory holds other programs' secrets, and is not mounted" }}
{{- end }}
{{- $mounts = append $mounts (dict "path" (dir $auditLog) "type" "DirectoryOrCreate") }}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
{{ include "exporter.metadata" (list $ (printf "-%s" $role) $.Release.Namespace) }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels:
      {{- include "exporter.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
  template:
    metadata:
      labels:
        {{- include "exporter.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $role }}
      annotations:
        checksum/config: {{ toYaml $scope.config | sha256sum | quote }}
    spec:
      serviceAccountName: {{ include "exporter.name" $ }}-node
      automountServiceAccountToken: false
      # It must start when pod networking and cluster DNS are broken.
      hostNetwork: true
      dnsPolicy: Default
      priorityClassName: {{ $scope.priorityClassName | quote }}
      imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") $scope.nodeSelector | toJson }}
      tolerations:
        - operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- if eq $role "worker" }}
              # On a control-plane node, a worker's mounts may hold the CA's key.
              - matchExpressions:
                  {{- range $roles }}
                  - {key: {{ . }}, operator: DoesNotExist}
                  {{- end }}
              {{- else }}
              {{- range $roles }}
              - matchExpressions: [{key: {{ . }}, operator: Exists}]
              {{- end }}
              {{- end }}
      securityContext:
        # The files are root's, with mode 0600.
        runAsUser: 0
        seccompProfile: {type: RuntimeDefault}
        {{- if eq $.Values.distribution "openshift" }}
        seLinuxOptions: {type: spc_t}
        {{- end }}
      containers:
        - name: exporter
          args:
            - serve
            - --scope=node
            - --distribution={{ $host.name }}
            - --host.root=/host
            - --start-jitter=30s
            {{- with $auditLog }}
            - {{ printf "--audit.log=/host%s" . | quote }}
            {{- end }}
            - --web.listen-address=[$(HOST_IP)]:{{ $scope.port }}
            {{- include "exporter.args" (list $ $scope) | nindent 12 }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: HOST_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
          {{- include "exporter.container" (list $ $scope $scope.port) | nindent 10 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              {{- if and (ne $role "worker") (has $host.name (list "talos" "k0s" "kubeadm" "rke1")) }}
              # Some components, or kubespray's etcd, own their files.
              add: [DAC_READ_SEARCH]
              {{- end }}
          volumeMounts:
            {{- include "exporter.mounts" $ | nindent 12 }}
            {{- range $i, $mount := $mounts }}
            - {name: host-{{ $i }}, mountPath: {{ printf "/host%s" $mount.path | quote }}, readOnly: true}
            {{- end }}
      volumes:
        {{- include "exporter.volumes" (list $ "-node") | nindent 8 }}
        {{- range $i, $mount := $mounts }}
        - name: host-{{ $i }}
          hostPath: {{ toJson $mount }}
        {{- end }}
{{- end }}
{{- end }}
