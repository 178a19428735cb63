# Alerts for kube-auth-exporter. docs/alerts.md explains them.
#
# A problem passes through two recorded series, each of which names a node and
# not a pod, so that a restart changes nothing:
#   present  it is there now
#   settled  it was there 2 and 4 minutes ago too, which a joining node's is not,
#            or it has just come back
# An alert then holds for 5 minutes, which bridges a restart or an unknown cycle.
groups:
  - name: kube-auth-exporter
    interval: 30s
    rules:
      - record: node_component:kubeauth_problem:present
        expr: max by (cluster, node, component, status) (kubeauth_problem{status!="unknown", reason="denied"})
        labels: {kind: denied}
      - record: node_component:kubeauth_problem:present
        expr: max by (cluster, node, component, status) (kubeauth_problem{status!="unknown", reason=~"unauthenticated|anonymous|wrong_identity"})
        labels: {kind: rejected}
      - record: node_component:kubeauth_problem:present
        expr: max by (cluster, node, component, status) (kubeauth_problem{status!="unknown", reason="expiring"})
        labels: {kind: expiring}
      - record: node_component:kubeauth_problem:present
        expr: max by (cluster, node, component, status) (kubeauth_problem{status!="unknown", reason="expired"})
        labels: {kind: expired}
      - record: node_component:kubeauth_problem:present
        expr: max by (cluster, node, component, status) (kubeauth_problem{status!="unknown", reason=~"unknown_authority|name_mismatch|wrong_usage|key_mismatch"})
        labels: {kind: chain}
      - record: node_component:kubeauth_problem:present
        expr: max by (cluster, node, component, status) (kubeauth_problem{status!="unknown", reason=~"missing|empty"})
        labels: {kind: missing}
      - record: node_component:kubeauth_problem:present
        expr: max by (cluster, node, component, status) (kubeauth_problem{status!="unknown", reason="role_missing"})
        labels: {kind: binding}
      - record: node_component:kubeauth_problem:present
        expr: max by (cluster, node, component, status) (kubeauth_problem{status!="unknown", reason!~"denied|unauthenticated|anonymous|wrong_identity|expiring|expired|unknown_authority|name_mismatch|wrong_usage|key_mismatch|missing|empty|role_missing"})
        labels: {kind: other}
      - record: node_component:kubeauth_problem:present
        expr: max by (cluster, node, component, status) (kubeauth_problem{status="unknown", component!="exporter"} or kubeauth_problem{status="unknown", component="exporter", target!="Kubernetes API", reason!="stale"})
        labels: {kind: unknown}
      - record: node_component:kubeauth_problem:present
        expr: max by (cluster, node, component, status) (kubeauth_problem{status="unknown", component="exporter", target="Kubernetes API", reason!="stale"})
        labels: {kind: blind}
      - record: node_component:kubeauth_problem:present
        expr: max by (cluster, node, component, status) (kubeauth_problem{status="unknown", component="exporter", reason="stale"})
        labels: {kind: stale}
      - record: node_component:kubeauth_problem:settled
        expr: |
          node_component:kubeauth_problem:present and (
            (node_component:kubeauth_problem:present offset 2m and node_component:kubeauth_problem:present offset 4m)
            or max_over_time(node_component:kubeauth_problem:settled[5m])
          )
      # The second half is for a release without that metric, where only agents have a node label.
      - record: cluster:kubeauth_replicas:count
        expr: count by (cluster) (kubeauth_cluster_scope) or count by (cluster) (kubeauth_build_info{node=""})

      - alert: KubeAuthPermissionDenied
        expr: count by (cluster, component) (max_over_time(node_component:kubeauth_problem:settled{kind="denied", status="failing"}[5m]))
        for: 1m
        labels: {severity: critical}
        annotations: &denied
          summary: A component is refused a request that it needs.
          description: >-
            {{ $labels.component }} is refused what it needs, and cannot do that part of its work:{{ range printf `topk(3, max by (target, reason, node) (kubeauth_problem{cluster=%q, component=%q, status!="unknown", reason="denied"}))` $labels.cluster $labels.component | query }}
            {{ .Labels.target }} ({{ .Labels.reason }}){{ with .Labels.node }} on {{ . }}{{ end }};{{ end }}
            reported from {{ $value }} place(s). For the cause and the fix, run this (on a node, with --scope=node):
            kube-auth-exporter explain --component '{{ $labels.component }}'
          runbook_url: docs/runbooks/KubeAuthPermissionDenied.md
      - alert: KubeAuthPermissionDenied
        expr: count by (cluster, component) (max_over_time(node_component:kubeauth_problem:settled{kind="denied", status="warning"}[5m]))
        for: 1m
        labels: {severity: warning}
        annotations: *denied

      - alert: KubeAuthCredentialRejected
        expr: count by (cluster, component) (max_over_time(node_component:kubeauth_problem:settled{kind="rejected", status="failing"}[5m]))
        for: 1m
        labels: {severity: critical}
        annotations: &rejected
          summary: A component's credential is not accepted.
          description: >-
            {{ $labels.component }} cannot log in as itself, so its requests fail:{{ range printf `topk(3, max by (target, reason, node) (kubeauth_problem{cluster=%q, component=%q, status!="unknown", reason=~"unauthenticated|anonymous|wrong_identity"}))` $labels.cluster $labels.component | query }}
            {{ .Labels.target }} ({{ .Labels.reason }}){{ with .Labels.node }} on {{ . }}{{ end }};{{ end }}
            reported from {{ $value }} place(s). For the cause and the fix, run this (on a node, with --scope=node):
            kube-auth-exporter explain --component '{{ $labels.component }}'
          runbook_url: docs/runbooks/KubeAuthCredentialRejected.md
      - alert: KubeAuthCredentialRejected
        expr: count by (cluster, component) (max_over_time(node_component:kubeauth_problem:settled{kind="rejected", status="warning"}[5m]))
        for: 1m
        labels: {severity: warning}
        annotations: *rejected

      - alert: KubeAuthCertificateExpiring
        expr: count by (cluster, component) (max_over_time(node_component:kubeauth_problem:settled{kind="expiring", status="failing"}[5m]))
        for: 1m
        labels: {severity: critical}
        annotations: &expiring
          summary: A certificate or token is near its end.
          description: >-
            A certificate or token of {{ $labels.component }} has not been renewed, and its connections will fail when it ends:{{ range printf `topk(3, max by (target, reason, node) (kubeauth_problem{cluster=%q, component=%q, status!="unknown", reason="expiring"}))` $labels.cluster $labels.component | query }}
            {{ .Labels.target }} ({{ .Labels.reason }}){{ with .Labels.node }} on {{ . }}{{ end }};{{ end }}
            reported from {{ $value }} place(s). For the cause and the fix, run this (on a node, with --scope=node):
            kube-auth-exporter explain --component '{{ $labels.component }}'
          runbook_url: docs/runbooks/KubeAuthCertificateExpiring.md
      - alert: KubeAuthCertificateExpiring
        expr: count by (cluster, component) (max_over_time(node_component:kubeauth_problem:settled{kind="expiring", status="warning"}[5m]))
        for: 1m
        labels: {severity: warning}
        annotations: *expiring

      - alert: KubeAuthCertificateExpired
        expr: count by (cluster, component) (max_over_time(node_component:kubeauth_problem:settled{kind="expired", status="failing"}[5m]))
        for: 1m
        labels: {severity: critical}
        annotations: &expired
          summary: A certificate or token has expired.
          description: >-
            A certificate or token of {{ $labels.component }} has ended, so new connections that use it fail:{{ range printf `topk(3, max by (target, reason, node) (kubeauth_problem{cluster=%q, component=%q, status!="unknown", reason="expired"}))` $labels.cluster $labels.component | query }}
            {{ .Labels.target }} ({{ .Labels.reason }}){{ with .Labels.node }} on {{ . }}{{ end }};{{ end }}
            reported from {{ $value }} place(s). For the cause and the fix, run this (on a node, with --scope=node):
            kube-auth-exporter explain --component '{{ $labels.component }}'
          runbook_url: docs/runbooks/KubeAuthCertificateExpired.md
      - alert: KubeAuthCertificateExpired
        expr: count by (cluster, component) (max_over_time(node_component:kubeauth_problem:settled{kind="expired", status="warning"}[5m]))
        for: 1m
        labels: {severity: warning}
        annotations: *expired

      - alert: KubeAuthChainBroken
        expr: count by (cluster, component) (max_over_time(node_component:kubeauth_problem:settled{kind="chain", status="failing"}[5m]))
        for: 1m
        labels: {severity: critical}
        annotations: &chain
          summary: A certificate does not verify.
          description: >-
            A certificate of {{ $labels.component }} does not verify, so its peers refuse it:{{ range printf `topk(3, max by (target, reason, node) (kubeauth_problem{cluster=%q, component=%q, status!="unknown", reason=~"unknown_authority|name_mismatch|wrong_usage|key_mismatch"}))` $labels.cluster $labels.component | query }}
            {{ .Labels.target }} ({{ .Labels.reason }}){{ with .Labels.node }} on {{ . }}{{ end }};{{ end }}
            reported from {{ $value }} place(s). For the cause and the fix, run this (on a node, with --scope=node):
            kube-auth-exporter explain --component '{{ $labels.component }}'
          runbook_url: docs/runbooks/KubeAuthChainBroken.md
      - alert: KubeAuthChainBroken
        expr: count by (cluster, component) (max_over_time(node_component:kubeauth_problem:settled{kind="chain", status="warning"}[5m]))
        for: 1m
        labels: {severity: warning}
        annotations: *chain

      - alert: KubeAuthObjectMissing
        expr: count by (cluster, component) (max_over_time(node_component:kubeauth_problem:settled{kind="missing", status="failing"}[5m]))
        for: 1m
        labels: {severity: critical}
        annotations: &missing
          summary: An object or file that a component needs is missing.
          description: >-
            {{ $labels.component }} lacks an object or file, and cannot start or log in without it:{{ range printf `topk(3, max by (target, reason, node) (kubeauth_problem{cluster=%q, component=%q, status!="unknown", reason=~"missing|empty"}))` $labels.cluster $labels.component | query }}
            {{ .Labels.target }} ({{ .Labels.reason }}){{ with .Labels.node }} on {{ . }}{{ end }};{{ end }}
            reported from {{ $value }} place(s). For the cause and the fix, run this (on a node, with --scope=node):
            kube-auth-exporter explain --component '{{ $labels.component }}'
          runbook_url: docs/runbooks/KubeAuthObjectMissing.md
      - alert: KubeAuthObjectMissing
        expr: count by (cluster, component) (max_over_time(node_component:kubeauth_problem:settled{kind="missing", status="warning"}[5m]))
        for: 1m
        labels: {severity: warning}
        annotations: *missing

      - alert: KubeAuthBindingBroken
        expr: count by (cluster, component) (max_over_time(node_component:kubeauth_problem:settled{kind="binding", status="failing"}[5m]))
        for: 1m
        labels: {severity: critical}
        annotations: &binding
          summary: A binding names a role that does not exist.
          description: >-
            A binding ({{ $labels.component }}) names a role that is gone, so its subjects have lost what it granted:{{ range printf `topk(3, max by (target, reason, node) (kubeauth_problem{cluster=%q, component=%q, status!="unknown", reason="role_missing"}))` $labels.cluster $labels.component | query }}
            {{ .Labels.target }} ({{ .Labels.reason }}){{ with .Labels.node }} on {{ . }}{{ end }};{{ end }}
            reported from {{ $value }} place(s). For the cause and the fix, run this (on a node, with --scope=node):
            kube-auth-exporter explain --component '{{ $labels.component }}'
          runbook_url: docs/runbooks/KubeAuthBindingBroken.md
      - alert: KubeAuthBindingBroken
        expr: count by (cluster, component) (max_over_time(node_component:kubeauth_problem:settled{kind="binding", status="warning"}[5m]))
        for: 1m
        labels: {severity: warning}
        annotations: *binding

      - alert: KubeAuthProblem
        expr: count by (cluster, component) (max_over_time(node_component:kubeauth_problem:settled{kind="other", status="failing"}[5m]))
        for: 1m
        labels: {severity: critical}
        annotations: &other
          summary: A check has found a fault that no other alert covers.
          description: >-
            {{ $labels.component }} has a fault in how it logs in or is authorized:{{ range printf `topk(3, max by (target, reason, node) (kubeauth_problem{cluster=%q, component=%q, status!="unknown"}))` $labels.cluster $labels.component | query }}
            {{ .Labels.target }} ({{ .Labels.reason }}){{ with .Labels.node }} on {{ . }}{{ end }};{{ end }}
            reported from {{ $value }} place(s). For the cause and the fix, run this (on a node, with --scope=node):
            kube-auth-exporter explain --component '{{ $labels.component }}'
          runbook_url: docs/runbooks/KubeAuthProblem.md
      - alert: KubeAuthProblem
        expr: count by (cluster, component) (max_over_time(node_component:kubeauth_problem:settled{kind="other", status="warning"}[5m]))
        for: 1m
        labels: {severity: warning}
        annotations: *other

      - alert: KubeAuthCheckUnknown
        expr: count by (cluster, component) (max_over_time(node_component:kubeauth_problem:settled{kind="unknown"}[5m]))
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A check has had no answer for a long time.
          description: >-
            Nothing is known about a part of {{ $labels.component }}, so a fault there goes unreported:{{ range printf `topk(3, max by (target, reason, node) (kubeauth_problem{cluster=%q, component=%q, status="unknown"}))` $labels.cluster $labels.component | query }}
            {{ .Labels.target }} ({{ .Labels.reason }}){{ with .Labels.node }} on {{ . }}{{ end }};{{ end }}
            reported from {{ $value }} place(s). For the cause and the fix, run this (on a node, with --scope=node):
            kube-auth-exporter explain --component '{{ $labels.component }}'
          runbook_url: docs/runbooks/KubeAuthCheckUnknown.md

      - alert: KubeAuthExporterBlind
        expr: count by (cluster, component) (max_over_time(node_component:kubeauth_problem:settled{kind="blind"}[5m]))
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The exporter's own requests to the API server fail.
          description: >-
            The exporter is refused by the API server or cannot reach it, so faults go unreported, and others may be cut off too:{{ range printf `topk(3, max by (target, reason, node) (kubeauth_problem{cluster=%q, component=%q, status="unknown", reason!="stale"}))` $labels.cluster $labels.component | query }}
            {{ .Labels.target }} ({{ .Labels.reason }}){{ with .Labels.node }} on {{ . }}{{ end }};{{ end }}
            reported from {{ $value }} place(s). For the cause and the fix, run this (on a node, with --scope=node):
            kube-auth-exporter explain --component '{{ $labels.component }}'
          runbook_url: docs/runbooks/KubeAuthExporterBlind.md

      - alert: KubeAuthExporterStale
        expr: count by (cluster, component) (max_over_time(node_component:kubeauth_problem:settled{kind="stale"}[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A check has stopped finishing.
          description: >-
            A check is stuck, so its results have expired and faults go unreported:{{ range printf `topk(3, max by (target, reason, node) (kubeauth_problem{cluster=%q, component=%q, status="unknown", reason="stale"}))` $labels.cluster $labels.component | query }}
            {{ .Labels.target }} ({{ .Labels.reason }}){{ with .Labels.node }} on {{ . }}{{ end }};{{ end }}
            reported from {{ $value }} place(s). For the cause and the fix, run this (on a node, with --scope=node):
            kube-auth-exporter explain --component '{{ $labels.component }}'
          runbook_url: docs/runbooks/KubeAuthExporterStale.md

      - alert: KubeAuthRecurringDenials
        expr: |
          count by (cluster, component) (
            max by (cluster, node, component) (changes(kubeauth_problem_episodes{check="permission"}[1h])) >= 2
          )
          unless on (cluster, component) max_over_time(node_component:kubeauth_problem:settled{status!="unknown"}[1h])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A component is refused briefly, again and again.
          description: >-
            {{ $labels.component }} has lost and regained a permission at least three times, and fails or restarts
            each time; reported from {{ $value }} place(s). The exporter's log has each denial, under "Problem found".
          runbook_url: docs/runbooks/KubeAuthRecurringDenials.md

      - alert: KubeAuthExporterDown
        expr: |
          count by (cluster) (
            up{job=~".*kube-auth-exporter.*"} == 0
            and max_over_time(up{job=~".*kube-auth-exporter.*"}[15m]) == 0
            and up{job=~".*kube-auth-exporter.*"} offset 15m
          )
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: An exporter cannot be scraped.
          description: "{{ $value }} exporter(s) have not been scraped for 15 minutes, so faults that they would find go unreported."
          runbook_url: docs/runbooks/KubeAuthExporterDown.md

      # absent() cannot name a cluster, so those that reported in the last day are remembered.
      - alert: KubeAuthExporterAbsent
        expr: |
          (max_over_time(cluster:kubeauth_replicas:count[1d]) unless cluster:kubeauth_replicas:count)
          or on () absent(kubeauth_build_info)
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: No exporter is watching a cluster.
          description: No replica of the exporter has reported for 15 minutes, so the cluster's permissions and certificates are not watched.
          runbook_url: docs/runbooks/KubeAuthExporterAbsent.md

      # These two need no exporter: they read what Prometheus already scrapes.
      # Admission never refuses a read, so a tenant's quota or policy raises nothing.
      - alert: KubeAuthClientRefused
        expr: |
          count by (cluster, job, code) (
            sum by (cluster, job, instance, code) (
              rate(rest_client_requests_total{code="401"}[10m]) or rate(rest_client_requests_total{code="403", method="GET"}[10m])
            )
            / ignoring (code) group_left sum by (cluster, job, instance) (rate(rest_client_requests_total[10m]))
            > 0.1
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A client of the API server is refused again and again.
          description: "{{ $value }} instance(s) of {{ $labels.job }} get {{ $labels.code }} to over a tenth of their requests. Give one's log to kube-auth-exporter explain."
          runbook_url: docs/runbooks/KubeAuthClientRefused.md

      - alert: KubeAuthStaleTokens
        expr: sum by (cluster) (rate(serviceaccount_stale_tokens_total[30m])) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: A pod does not read its token again, and will get 401 when it ends.
          description: A pod still sends a service account token that the kubelet has replaced. The audit log names it.
          runbook_url: docs/runbooks/KubeAuthStaleTokens.md
