{{- include "exporter.fillAdded" . }}
{{- $scope := .Values.node }}
{{- $host := get (.Files.Get "files/distributions.yaml" | fromYaml) .Values.distribution }}
{{- $roles := list "node-role.kubernetes.io/control-plane" "node-role.kubernetes.io/master" "node-role.kubernetes.io/controlplane" "node-role.kubernetes.io/etcd" "node.kubernetes.io/microk8s-controlplane" }}
{{- $port := include "exporter.hostPort" (list . $scope.port) }}
{{- /* Fargate and virtual nodes have no host, and a DaemonSet's pod stays pending there. */}}
{{- $hasHost := list (dict "key" "eks.amazonaws.com/compute-type" "operator" "NotIn" "values" (list "fargate")) (dict "key" "type" "operator" "NotIn" "values" (list "virtual-kubelet")) }}
{{- $readsCertificates := include "exporter.readsCertificates" . }}
{{- if or $scope.workers.enabled $scope.controlPlane.enabled $readsCertificates }}
{{- if .Values.serviceAccount.create }}
# It has no rights and no token. OpenShift binds the pods' SCC to it.
apiVersion: v1
kind: ServiceAccount
{{ include "exporter.metadata" (list . "-node" .Release.Namespace (dict "name" (include "exporter.account" .))) }}
automountServiceAccountToken: false
{{- end }}
---
apiVersion: v1
kind: ConfigMap
{{ include "exporter.metadata" (list . "-node" .Release.Namespace) }}
data:
  config.yaml: {{ toYaml $scope.config | quote }}
{{- end }}

{{- range $role, $enabled := dict "worker" $scope.workers.enabled "control-plane" $scope.controlPlane.enabled "certificates" $readsCertificates }}
{{- if $enabled }}
{{- $isRoot := ne $role "certificates" }}
{{- $mounts := get $host (ternary "controlPlane" $role (eq $role "control-plane")) }}
{{- range ternary $scope.extraHostPaths list $isRoot }}
{{- $mounts = append $mounts (dict "path" . "type" "DirectoryOrCreate") }}
{{- end }}
{{- $auditLog := ternary $scope.controlPlane.auditLog "" (eq $role "control-plane") }}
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
    {{- include "exporter.podMetadata" (list $ $scope $role) | nindent 4 }}
    spec:
      serviceAccountName: {{ ternary (printf "%s-node" (include "exporter.account" $)) "default" (not (empty $.Values.serviceAccount.create)) }}
      automountServiceAccountToken: false
      {{- if $isRoot }}
      # It must start when pod networking and cluster DNS are broken.
      hostNetwork: true
      {{- end }}
      dnsPolicy: Default
      priorityClassName: {{ $scope.priorityClassName | quote }}
      imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") $scope.nodeSelector | toJson }}
      tolerations: {{ toJson $scope.tolerations }}
      {{- with $scope.topologySpreadConstraints }}
      topologySpreadConstraints: {{ toJson . }}
      {{- end }}
      {{- $ours := list }}
      {{- $noRole := list }}
      {{- range $roles }}
      {{- $ours = append $ours (list (dict "key" . "operator" "Exists")) }}
      {{- $noRole = append $noRole (dict "key" . "operator" "DoesNotExist") }}
      {{- end }}
      {{- $affinity := deepCopy ($scope.affinity | default dict) }}
      {{- $terms := list }}
      {{- range $own := ternary (list $noRole) $ours (eq $role "worker") }}
      {{- range dig "nodeAffinity" "requiredDuringSchedulingIgnoredDuringExecution" "nodeSelectorTerms" (list dict) $affinity }}
      {{- $terms = append $terms (set (deepCopy .) "matchExpressions" (concat $own $hasHost (.matchExpressions | default list))) }}
      {{- end }}
      {{- end }}
      affinity:
        {{- mergeOverwrite $affinity (dict "nodeAffinity" (dict "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms))) | toYaml | nindent 8 }}
      {{- /* Credentials are root's, with mode 0600. */}}
      {{- $user := ternary (dict "runAsUser" 0) (dict "runAsUser" 65534 "runAsGroup" 65534 "runAsNonRoot" true) $isRoot }}
      {{- if eq $.Values.distribution "openshift" }}
      {{- $_ := set $user "seLinuxOptions" (dict "type" "spc_t") }}
      {{- end }}
      {{- /* What lets a root agent read more must not hand this one the keys. */}}
      {{- $security := $scope }}
      {{- if not $isRoot }}
      {{- $security = dict }}
      {{- range $key := list "securityContext" "podSecurityContext" "containerSecurityContext" }}
      {{- $_ := set $security $key (pick (get $scope $key | default dict) "seLinuxOptions" "seccompProfile" "appArmorProfile") }}
      {{- end }}
      {{- end }}
      {{- include "exporter.podSecurity" (list $security $user) | nindent 6 }}
      containers:
        - name: exporter
          args:
            - serve
            - --scope=node
            - --node.agent={{ $role }}
            - --distribution={{ $host.name }}
            - --host.root=/host
            - --start-jitter=30s
            {{- /* An alert's command reads it. A flag may be given only once. */}}
            {{- if not (regexMatch "--(no-)?web.status" (join " " $scope.extraArgs)) }}
            - --web.status
            {{- end }}
            {{- with $auditLog }}
            - {{ printf "--audit.log=/host%s" . | quote }}
            {{- end }}
            - --web.listen-address=[$(HOST_IP)]:{{ $port }}
            - --web.listen-address=[127.0.0.1]:{{ $port }}
            {{- include "exporter.args" (list $ $scope) | nindent 12 }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: HOST_IP
              valueFrom: {fieldRef: {fieldPath: {{ ternary "status.hostIP" "status.podIP" $isRoot }}}}
            {{- with include "exporter.env" (list $ $scope) | trim }}{{ nindent 12 . }}{{ end }}
          {{- include "exporter.container" (list $ $scope $port) | nindent 10 }}
          {{- /* Some components own their files, as etcd does under kubespray and RKE2's CIS profile. */}}
          {{- $readsOthers := and (eq $role "control-plane") (has $host.name (list "talos" "k0s" "kubeadm" "rke1" "rke2")) }}
          {{- include "exporter.containerSecurity" (list $security (ternary (list "DAC_READ_SEARCH") list $readsOthers)) | nindent 10 }}
          volumeMounts:
            {{- range ternary $scope.extraVolumeMounts list $isRoot }}
            - {{ toJson . }}
            {{- end }}
            {{- include "exporter.mounts" $ | nindent 12 }}
            {{- range $i, $mount := $mounts }}
            - {name: host-{{ $i }}, mountPath: {{ printf "/host%s" $mount.path | quote }}, readOnly: true}
            {{- end }}
      volumes:
        {{- range ternary $scope.extraVolumes list $isRoot }}
        - {{ toJson . }}
        {{- end }}
        {{- include "exporter.volumes" (list $ "-node") | nindent 8 }}
        {{- range $i, $mount := $mounts }}
        - name: host-{{ $i }}
          hostPath: {{ toJson $mount }}
        {{- end }}
{{- end }}
{{- end }}
