# The least that --audit.log needs, for a cluster that has no audit policy yet.
# A policy cannot match a status code, so it logs the platform's allowed requests too.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: None
    resources:
      - {group: authorization.k8s.io, resources: [selfsubjectaccessreviews]}
  - level: Metadata
    userGroups: [system:nodes, system:serviceaccounts]
  - level: Metadata
    users: [system:kube-controller-manager, system:kube-scheduler, system:kube-proxy]
  # People, and anonymous clients.
  - level: None
    userGroups: [system:authenticated, system:unauthenticated]
  # What is left has no user at all: the requests that got 401.
  - level: Metadata
