# What each version changes in who may log in or do what, beyond its stock policy.
# TestVersionChanges, in e2e, confirms each on real servers.
#
# An entry with `holds` and `needs` is a request that newly takes a second permission.
# Any other is a notice. With `find`, it is given only if that finds something here.
- since: "1.24"
  name: token Secrets
  message: >-
    New service accounts get no Secret with a token. Existing Secrets keep working.
    A script that reads the Secret of a new account must ask for a token, or make the Secret itself.

- since: "1.29"
  name: unused tokens
  find: generated-tokens
  message: >-
    A token that Kubernetes made for a service account is refused once it has gone unused for a year, and is deleted a year later.
    To keep one for emergencies, take its Secret out of the account's secrets field.
    These accounts have such a token and a binding, but no workload

- since: "1.29"
  name: kubeadm:cluster-admins
  find: missing-kubeadm-binding
  message: >-
    A new admin.conf is no longer in system:masters, and depends on a binding that kubeadm upgrade apply creates.
    If you upgrade by replacing control-plane nodes, make sure that your tool creates the binding first. The cluster does not have it yet

- since: "1.32"
  name: reads of other nodes
  nodesLose: {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
  message: >-
    A node's credential may read only its own Node and its own pods.
    A program on a host that uses the kubelet's kubeconfig for more must get an account of its own.

- since: "1.32"
  name: workloads with the kubelet's kubeconfig
  find: kubelet-kubeconfig
  status: warning
  message: A node's credential may no longer list nodes, or the pods of other nodes. These workloads log in with a node's credential
  impact: If they read other nodes or their pods, they are refused.
  fix: Give each a service account of its own, unless it reads only its own Node and pods.

# Patches brought it to 1.33.12, 1.34.8, 1.35.5 and 1.36.1.
- since: "1.33"
  until: "1.37"
  name: kubeadm:apiserver-kubelet-client
  find: missing-kubeadm-binding
  message: >-
    In recent patches, a new certificate for the API server's calls to kubelets has no group, and depends on a binding that kubeadm upgrade apply creates.
    If you upgrade by replacing control-plane nodes, make sure that your tool creates the binding first. The cluster does not have it yet

- since: "1.35"
  name: exec over WebSockets
  holds: [{apiGroups: [""], resources: [pods/exec, pods/attach, pods/portforward], verbs: [get]}]
  needs: {verbs: [create]}
  message: grants get without create, which is no longer enough to open a WebSocket to a pod
  impact: kubectl exec, attach or port-forward is refused, and so are clients that use WebSockets for these.
  caution: They can do this today. If they were only meant to read, change nothing, and accept this result.

- since: "1.35"
  name: front-proxy CA
  find: shared-front-proxy-ca
  status: warning
  message: >-
    The API server does not start if its --client-ca-file and --requestheader-client-ca-file share a CA, unless --requestheader-allowed-names is set.
    ConfigMap kube-system/extension-apiserver-authentication shows no allowed name, and shows this CA in both
  impact: The API server exits at its start.
  fix: >-
    Set --requestheader-allowed-names to the common name in --proxy-client-cert-file, on every API server.
    The ConfigMap also keeps CAs that were dropped, so if the two files share none by now, accept this result.

- since: "1.36"
  name: binding of resource claims
  holds:
    - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status], verbs: [update, patch]}
    - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  needs: {resources: [resourceclaims/binding]}
  isGuess: true
  message: lets a scheduler write the status of resource claims, which is no longer enough to allocate them
  impact: If it allocates devices, pods that claim one stay Pending.

- since: "1.36"
  name: device status
  find: device-status-writers
  message: >-
    A driver that writes a resource claim's status.devices also needs a verb such as associated-node:update or arbitrary-node:update on resourceclaims/driver.
    These subjects may write that status, and have no such verb
