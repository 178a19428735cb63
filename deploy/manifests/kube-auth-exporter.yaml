# Generated from the chart by `make generate`. Do not edit.
---
# Source: kube-auth-exporter/templates/deployment.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kube-auth-exporter
  namespace: "kube-auth-exporter"
  labels:
    app.kubernetes.io/instance: kube-auth-exporter
    app.kubernetes.io/name: kube-auth-exporter
    app.kubernetes.io/version: 0.2.0
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: kube-auth-exporter
      app.kubernetes.io/instance: "kube-auth-exporter"
      app.kubernetes.io/component: cluster
---
# Source: kube-auth-exporter/templates/daemonsets.yaml
# It has no rights and no token. OpenShift binds the pods' SCC to it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kube-auth-exporter-node
  namespace: "kube-auth-exporter"
  labels:
    app.kubernetes.io/instance: kube-auth-exporter
    app.kubernetes.io/name: kube-auth-exporter
    app.kubernetes.io/version: 0.2.0
automountServiceAccountToken: false
---
# Source: kube-auth-exporter/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kube-auth-exporter
  namespace: "kube-auth-exporter"
  labels:
    app.kubernetes.io/instance: kube-auth-exporter
    app.kubernetes.io/name: kube-auth-exporter
    app.kubernetes.io/version: 0.2.0
---
# Source: kube-auth-exporter/templates/daemonsets.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: kube-auth-exporter-node
  namespace: "kube-auth-exporter"
  labels:
    app.kubernetes.io/instance: kube-auth-exporter
    app.kubernetes.io/name: kube-auth-exporter
    app.kubernetes.io/version: 0.2.0
data:
  config.yaml: "{}"
---
# Source: kube-auth-exporter/templates/deployment.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: kube-auth-exporter
  namespace: "kube-auth-exporter"
  labels:
    app.kubernetes.io/instance: kube-auth-exporter
    app.kubernetes.io/name: kube-auth-exporter
    app.kubernetes.io/version: 0.2.0
data:
  config.yaml: "{}"
---
# Source: kube-auth-exporter/templates/deployment.yaml
# The exporter fills it. It has no data here, so that no upgrade or sync puts any back.
apiVersion: v1
kind: ConfigMap
metadata:
  name: kube-auth-exporter-history
  namespace: "kube-auth-exporter"
  labels:
    app.kubernetes.io/instance: kube-auth-exporter
    app.kubernetes.io/name: kube-auth-exporter
    app.kubernetes.io/version: 0.2.0
---
# Source: kube-auth-exporter/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kube-auth-exporter
  labels:
    app.kubernetes.io/instance: kube-auth-exporter
    app.kubernetes.io/name: kube-auth-exporter
    app.kubernetes.io/version: 0.2.0
  annotations:
    kube-auth-exporter/history: kube-auth-exporter/kube-auth-exporter-history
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
---
# Source: kube-auth-exporter/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kube-auth-exporter
  labels:
    app.kubernetes.io/instance: kube-auth-exporter
    app.kubernetes.io/name: kube-auth-exporter
    app.kubernetes.io/version: 0.2.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kube-auth-exporter}
subjects:
  - {kind: ServiceAccount, name: kube-auth-exporter, namespace: "kube-auth-exporter"}
---
# Source: kube-auth-exporter/templates/rbac-namespaced.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kube-auth-exporter
  namespace: "kube-auth-exporter"
  labels:
    app.kubernetes.io/instance: kube-auth-exporter
    app.kubernetes.io/name: kube-auth-exporter
    app.kubernetes.io/version: 0.2.0
rules:
  - {"apiGroups":[""],"resourceNames":["kube-auth-exporter-history"],"resources":["configmaps"],"verbs":["get","update"]}
---
# Source: kube-auth-exporter/templates/rbac-namespaced.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kube-auth-exporter
  namespace: "kube-auth-exporter"
  labels:
    app.kubernetes.io/instance: kube-auth-exporter
    app.kubernetes.io/name: kube-auth-exporter
    app.kubernetes.io/version: 0.2.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kube-auth-exporter}
subjects:
  - {kind: ServiceAccount, name: kube-auth-exporter, namespace: "kube-auth-exporter"}
---
# Source: kube-auth-exporter/templates/deployment.yaml
apiVersion: v1
kind: Service
metadata:
  name: kube-auth-exporter
  namespace: "kube-auth-exporter"
  labels:
    app.kubernetes.io/instance: kube-auth-exporter
    app.kubernetes.io/name: kube-auth-exporter
    app.kubernetes.io/version: 0.2.0
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: kube-auth-exporter
    app.kubernetes.io/instance: "kube-auth-exporter"
    app.kubernetes.io/component: cluster
  ports:
    - {name: metrics, port: 10078, targetPort: metrics}
---
# Source: kube-auth-exporter/templates/daemonsets.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kube-auth-exporter-certificates
  namespace: "kube-auth-exporter"
  labels:
    app.kubernetes.io/instance: kube-auth-exporter
    app.kubernetes.io/name: kube-auth-exporter
    app.kubernetes.io/version: 0.2.0
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels:
      app.kubernetes.io/name: kube-auth-exporter
      app.kubernetes.io/instance: "kube-auth-exporter"
      app.kubernetes.io/component: certificates
  template:
    metadata:
      labels:
        app.kubernetes.io/component: certificates
        app.kubernetes.io/instance: kube-auth-exporter
        app.kubernetes.io/name: kube-auth-exporter
        app.kubernetes.io/version: 0.2.0
    spec:
      serviceAccountName: kube-auth-exporter-node
      automountServiceAccountToken: false
      dnsPolicy: Default
      priorityClassName: "system-node-critical"
      imagePullSecrets: []
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: [{"operator":"Exists"}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: node-role.kubernetes.io/control-plane
                operator: Exists
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
            - matchExpressions:
              - key: node-role.kubernetes.io/master
                operator: Exists
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
            - matchExpressions:
              - key: node-role.kubernetes.io/controlplane
                operator: Exists
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
            - matchExpressions:
              - key: node-role.kubernetes.io/etcd
                operator: Exists
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
            - matchExpressions:
              - key: node.kubernetes.io/microk8s-controlplane
                operator: Exists
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      securityContext: {"runAsGroup":65534,"runAsNonRoot":true,"runAsUser":65534,"seccompProfile":{"type":"RuntimeDefault"}}
      containers:
        - name: exporter
          args:
            - serve
            - --scope=node
            - --node.agent=certificates
            - --distribution=kubeadm
            - --host.root=/host
            - --start-jitter=30s
            - --web.status
            - --web.listen-address=[$(HOST_IP)]:10078
            - --web.listen-address=[127.0.0.1]:10078
            - --config.file=/etc/kube-auth-exporter/config/config.yaml
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: HOST_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          image: "kube-auth-exporter:0.2.0"
          imagePullPolicy: IfNotPresent
          ports:
            - {name: metrics, containerPort: 10078}
          livenessProbe:
            httpGet: {path: /-/healthy, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /-/ready, port: metrics}
            timeoutSeconds: 5
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 5m
              memory: 32Mi
          securityContext: {"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]},"readOnlyRootFilesystem":true}
          volumeMounts:
            - {name: config, mountPath: /etc/kube-auth-exporter/config, readOnly: true}
            - {name: host-0, mountPath: "/host/etc/kubernetes/pki", readOnly: true}
      volumes:
        - name: config
          configMap: {name: kube-auth-exporter-node}
        - name: host-0
          hostPath: {"path":"/etc/kubernetes/pki","type":"DirectoryOrCreate"}
---
# Source: kube-auth-exporter/templates/daemonsets.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kube-auth-exporter-worker
  namespace: "kube-auth-exporter"
  labels:
    app.kubernetes.io/instance: kube-auth-exporter
    app.kubernetes.io/name: kube-auth-exporter
    app.kubernetes.io/version: 0.2.0
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels:
      app.kubernetes.io/name: kube-auth-exporter
      app.kubernetes.io/instance: "kube-auth-exporter"
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels:
        app.kubernetes.io/component: worker
        app.kubernetes.io/instance: kube-auth-exporter
        app.kubernetes.io/name: kube-auth-exporter
        app.kubernetes.io/version: 0.2.0
    spec:
      serviceAccountName: kube-auth-exporter-node
      automountServiceAccountToken: false
      # It must start when pod networking and cluster DNS are broken.
      hostNetwork: true
      dnsPolicy: Default
      priorityClassName: "system-node-critical"
      imagePullSecrets: []
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: [{"operator":"Exists"}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: node-role.kubernetes.io/control-plane
                operator: DoesNotExist
              - key: node-role.kubernetes.io/master
                operator: DoesNotExist
              - key: node-role.kubernetes.io/controlplane
                operator: DoesNotExist
              - key: node-role.kubernetes.io/etcd
                operator: DoesNotExist
              - key: node.kubernetes.io/microk8s-controlplane
                operator: DoesNotExist
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      securityContext: {"runAsUser":0,"seccompProfile":{"type":"RuntimeDefault"}}
      containers:
        - name: exporter
          args:
            - serve
            - --scope=node
            - --node.agent=worker
            - --distribution=kubeadm
            - --host.root=/host
            - --start-jitter=30s
            - --web.status
            - --web.listen-address=[$(HOST_IP)]:10078
            - --web.listen-address=[127.0.0.1]:10078
            - --config.file=/etc/kube-auth-exporter/config/config.yaml
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: HOST_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
          image: "kube-auth-exporter:0.2.0"
          imagePullPolicy: IfNotPresent
          ports:
            - {name: metrics, containerPort: 10078}
          livenessProbe:
            httpGet: {path: /-/healthy, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /-/ready, port: metrics}
            timeoutSeconds: 5
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 5m
              memory: 32Mi
          securityContext: {"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]},"readOnlyRootFilesystem":true}
          volumeMounts:
            - {name: config, mountPath: /etc/kube-auth-exporter/config, readOnly: true}
            - {name: host-0, mountPath: "/host/etc/cni/net.d", readOnly: true}
            - {name: host-1, mountPath: "/host/etc/kubernetes/kubelet.conf", readOnly: true}
            - {name: host-2, mountPath: "/host/etc/kubernetes/pki/ca.crt", readOnly: true}
            - {name: host-3, mountPath: "/host/var/lib/kubelet/pki", readOnly: true}
      volumes:
        - name: config
          configMap: {name: kube-auth-exporter-node}
        - name: host-0
          hostPath: {"path":"/etc/cni/net.d","type":"DirectoryOrCreate"}
        - name: host-1
          hostPath: {"path":"/etc/kubernetes/kubelet.conf","type":"File"}
        - name: host-2
          hostPath: {"path":"/etc/kubernetes/pki/ca.crt","type":"File"}
        - name: host-3
          hostPath: {"path":"/var/lib/kubelet/pki","type":"DirectoryOrCreate"}
---
# Source: kube-auth-exporter/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kube-auth-exporter
  namespace: "kube-auth-exporter"
  labels:
    app.kubernetes.io/instance: kube-auth-exporter
    app.kubernetes.io/name: kube-auth-exporter
    app.kubernetes.io/version: 0.2.0
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: kube-auth-exporter
      app.kubernetes.io/instance: "kube-auth-exporter"
      app.kubernetes.io/component: cluster
  template:
    metadata:
      labels:
        app.kubernetes.io/component: cluster
        app.kubernetes.io/instance: kube-auth-exporter
        app.kubernetes.io/name: kube-auth-exporter
        app.kubernetes.io/version: 0.2.0
    spec:
      serviceAccountName: kube-auth-exporter
      priorityClassName: "system-cluster-critical"
      imagePullSecrets: []
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: []
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: kube-auth-exporter
              app.kubernetes.io/instance: "kube-auth-exporter"
              app.kubernetes.io/component: cluster
      securityContext: {"fsGroup":65534,"runAsNonRoot":true,"runAsUser":65534,"seccompProfile":{"type":"RuntimeDefault"}}
      containers:
        - name: exporter
          args:
            - serve
            - --web.listen-address=:10078
            - --state.configmap=kube-auth-exporter/kube-auth-exporter-history
            - --config.file=/etc/kube-auth-exporter/config/config.yaml
          env:
          image: "kube-auth-exporter:0.2.0"
          imagePullPolicy: IfNotPresent
          ports:
            - {name: metrics, containerPort: 10078}
          livenessProbe:
            httpGet: {path: /-/healthy, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /-/ready, port: metrics}
            timeoutSeconds: 5
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 80Mi
          securityContext: {"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]},"readOnlyRootFilesystem":true}
          volumeMounts:
            - {name: config, mountPath: /etc/kube-auth-exporter/config, readOnly: true}
      volumes:
        - name: config
          configMap: {name: kube-auth-exporter}
