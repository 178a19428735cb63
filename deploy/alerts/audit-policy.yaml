# Put these rules before your own: the first that matches wins.
apiVersion: audit.k8s.io/v1
kind: Policy
rules:
  # The cluster scope. Change the namespace and name if you installed under others.
  - level: None
    users: [system:serviceaccount:kube-auth-exporter:kube-auth-exporter]
    verbs: [create]
    resources:
      - {group: authorization.k8s.io, resources: [subjectaccessreviews, selfsubjectaccessreviews]}
  # Agents ask as the components do, which send no self reviews of their own.
  # A policy cannot match a user agent, so this also hides `kubectl auth can-i`
  # run with one of these credentials.
  - level: None
    userGroups: [system:nodes]
    verbs: [create]
    resources: &self-reviews
      - {group: authorization.k8s.io, resources: [selfsubjectaccessreviews]}
  - level: None
    users: [system:kube-controller-manager, system:kube-scheduler, system:kube-proxy]
    verbs: [create]
    resources: *self-reviews
