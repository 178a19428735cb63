# Alerts for kube-auth-exporter. docs/alerts.md explains them.
#
# A problem passes through three recorded series, each of which names a node and
# not a pod, so that a restart changes nothing:
#   present  it is there now
#   settled  it has lasted, or has just come back
#   held     it was settled, and no repair has been seen since
#
# The chart adds its clusterName after each $externalLabels.cluster.
groups:
  - name: kube-auth-exporter
    interval: 30s
    rules:
      - record: instance:kubeauth_problem:sorted
        expr: kubeauth_problem{status!="unknown", reason="denied"}
        labels: {kind: denied}
      - record: instance:kubeauth_problem:sorted
        expr: kubeauth_problem{status!="unknown", reason=~"unauthenticated|anonymous|wrong_identity"}
        labels: {kind: rejected}
      - record: instance:kubeauth_problem:sorted
        expr: kubeauth_problem{status!="unknown", reason="expiring"}
        labels: {kind: expiring}
      - record: instance:kubeauth_problem:sorted
        expr: kubeauth_problem{status!="unknown", reason="expired"}
        labels: {kind: expired}
      - record: instance:kubeauth_problem:sorted
        expr: kubeauth_problem{status!="unknown", reason=~"unknown_authority|name_mismatch|wrong_usage|key_mismatch"}
        labels: {kind: chain}
      - record: instance:kubeauth_problem:sorted
        expr: kubeauth_problem{status!="unknown", reason=~"missing|empty"}
        labels: {kind: missing}
      - record: instance:kubeauth_problem:sorted
        expr: kubeauth_problem{status!="unknown", reason="role_missing"}
        labels: {kind: binding}
      - record: instance:kubeauth_problem:sorted
        expr: kubeauth_problem{status!="unknown", reason!~"denied|unauthenticated|anonymous|wrong_identity|expiring|expired|unknown_authority|name_mismatch|wrong_usage|key_mismatch|missing|empty|role_missing"}
        labels: {kind: other}
      - record: instance:kubeauth_problem:sorted
        expr: kubeauth_problem{status="unknown", component!="exporter"} or kubeauth_problem{status="unknown", component="exporter", target!="Kubernetes API", reason!="stale"}
        labels: {kind: unknown}
      - record: instance:kubeauth_problem:sorted
        expr: kubeauth_problem{status="unknown", component="exporter", target="Kubernetes API", reason!="stale"}
        labels: {kind: blind}
      - record: instance:kubeauth_problem:sorted
        expr: kubeauth_problem{status="unknown", component="exporter", reason="stale"}
        labels: {kind: stale}
      - record: instance:kubeauth_problem:described
        expr: |
          kubeauth_problem_info * ignoring (id, cause, impact, kind) group_left (kind) instance:kubeauth_problem:sorted
          or ignoring (id, cause, impact) instance:kubeauth_problem:sorted

      - record: node_component:kubeauth_problem:present
        expr: max by (cluster, node, component, status, kind) (instance:kubeauth_problem:sorted)
      # A failure must outlast one round of checks. Anything else must last four
      # minutes, as must a failure on a new node, which may still be joining.
      - record: node_component:kubeauth_problem:settled
        expr: |
          node_component:kubeauth_problem:present and (
            (
              node_component:kubeauth_problem:present{status="failing"} offset 90s
              and node_component:kubeauth_problem:present offset 1m
              and on (cluster, node) (node_component:kubeauth_problem:present{node=""} or kubeauth_build_info offset 5m)
            )
            or (node_component:kubeauth_problem:present offset 2m and node_component:kubeauth_problem:present offset 4m)
            or max_over_time(node_component:kubeauth_problem:settled[5m])
            or node_component:kubeauth_problem:held
          )
      - record: node:kubeauth_results:complete
        expr: group by (cluster, node) (kubeauth_check_last_run_timestamp_seconds) unless on (cluster, node) kubeauth_problem{status="unknown"}
      # A problem that an exporter has lost sight of is not repaired. It is held for as long
      # as the exporter says so, and for five minutes while the exporter is away.
      - record: node_component:kubeauth_problem:held
        expr: |
          max_over_time(node_component:kubeauth_problem:settled[1m])
          or (node_component:kubeauth_problem:held and on (cluster, node, component) max_over_time(kubeauth_problem_unseen[1m]))
          or (
            node_component:kubeauth_problem:held and max_over_time(node_component:kubeauth_problem:settled[5m])
            unless on (cluster, node) (node:kubeauth_results:complete and node:kubeauth_results:complete offset 1m)
          )
      # Nodes see a fault at different moments, and the first page must not understate it.
      - record: node_component:kubeauth_problem:counted
        expr: |
          node_component:kubeauth_problem:held
          or (node_component:kubeauth_problem:present and ignoring (node) node_component:kubeauth_problem:held)
      - record: component:kubeauth_problem:places
        expr: |
          count by (cluster, component, status, kind) (node_component:kubeauth_problem:counted)
          * on (cluster, component) group_left (owner)
            topk by (cluster, component) (1, group by (cluster, component, owner) (last_over_time(kubeauth_component_info[10m])))
          or on (cluster, component) count by (cluster, component, status, kind) (node_component:kubeauth_problem:counted)
      # The second half is for a release without that metric, where only agents have a node label.
      - record: cluster:kubeauth_replicas:count
        expr: |
          count by (cluster) (kubeauth_cluster_scope)
          or count by (cluster) (kubeauth_build_info{node=""} unless on (cluster) last_over_time(kubeauth_cluster_scope[1d]))

      # An empty label is dropped: kind and status serve only the description.
      - alert: KubeAuthPermissionDenied
        expr: component:kubeauth_problem:places{kind="denied", status="failing"}
        labels: {severity: critical, kind: "", status: ""}
        annotations: &denied
          summary: "{{ with or $labels.cluster $externalLabels.cluster }}{{ . }}: {{ end }}{{ $labels.component }} is refused a request that it needs."
          description: &description |-
            {{ $cluster := or $labels.cluster $externalLabels.cluster -}}
            {{ $these := printf `instance:kubeauth_problem:described{cluster=%q, component=%q, kind=%q, status=%q}` $labels.cluster $labels.component $labels.kind $labels.status -}}
            {{ range printf `topk(3, topk by (node, target) (1, %s or on () last_over_time(%s[6m])))` $these $these | query | sortByLabel "target" | sortByLabel "node" }}{{ with .Labels -}}
            {{ .component }}: {{ .target }} ({{ .reason }}), {{ with .node }}on node {{ . }}{{ else }}across the cluster{{ end }}
            {{ with .cause }}Cause: {{ . }}
            {{ end }}{{ range printf `floor(max(last_over_time(kubeauth_problem_start_timestamp_seconds{cluster=%q, instance=%q, check=%q, component=%q, target=%q}[6m])))` .cluster .instance .check .component .target | query -}}
            First seen: {{ .Value | humanizeTimestamp | reReplaceAll " [+]0000" "" }}
            {{ end }}{{ with .impact }}Impact: {{ . }}
            {{ end }}{{ if and .namespace .pod -}}
            For the fix, run{{ with $cluster }} with kubectl set to cluster {{ . }}{{ end }}:
            kubectl get --raw '/api/v1/namespaces/{{ .namespace }}/pods/{{ .pod }}:{{ reReplaceAll ".*:" "" .instance }}/proxy/status.txt?id={{ .id }}'
            Without the API server, run on {{ with .node }}node {{ . }}{{ else }}one of the cluster's nodes{{ end }}:
            {{ else -}}
            For the fix, run{{ with $cluster }} from the network of cluster {{ . }}{{ end }}:
            {{ end -}}
            curl 'http://{{ .instance }}/status.txt?id={{ .id }}'

            {{ end }}{{ end }}{{ if eq $labels.kind "blind" -}}
            If the API server is down, run on a control-plane node{{ with $cluster }} of cluster {{ . }}{{ end }}:
            sudo crictl ps -a --name kube-apiserver
            To check its certificates, copy the exporter's binary there and run:
            sudo ./kube-auth-exporter check --scope=node

            {{ end }}Reported from {{ $value }} place(s).
          runbook_url: '{{ range printf `topk(1, kubeauth_build_info{cluster=%q})` $labels.cluster | query }}http://{{ .Labels.instance }}/runbooks/KubeAuthPermissionDenied{{ end }}'
      - alert: KubeAuthPermissionDenied
        expr: component:kubeauth_problem:places{kind="denied", status="warning"}
        for: 1m
        labels: {severity: warning, kind: "", status: ""}
        annotations: *denied

      - alert: KubeAuthCredentialRejected
        expr: component:kubeauth_problem:places{kind="rejected", status="failing"}
        labels: {severity: critical, kind: "", status: ""}
        annotations: &rejected
          summary: "{{ with or $labels.cluster $externalLabels.cluster }}{{ . }}: {{ end }}{{ $labels.component }} cannot log in as itself."
          description: *description
          runbook_url: '{{ range printf `topk(1, kubeauth_build_info{cluster=%q})` $labels.cluster | query }}http://{{ .Labels.instance }}/runbooks/KubeAuthCredentialRejected{{ end }}'
      - alert: KubeAuthCredentialRejected
        expr: component:kubeauth_problem:places{kind="rejected", status="warning"}
        for: 1m
        labels: {severity: warning, kind: "", status: ""}
        annotations: *rejected

      - alert: KubeAuthCertificateExpiring
        expr: component:kubeauth_problem:places{kind="expiring", status="failing"}
        labels: {severity: critical, kind: "", status: ""}
        annotations: &expiring
          summary: "{{ with or $labels.cluster $externalLabels.cluster }}{{ . }}: {{ end }}{{ $labels.component }} has a certificate or token that is near its end."
          description: *description
          runbook_url: '{{ range printf `topk(1, kubeauth_build_info{cluster=%q})` $labels.cluster | query }}http://{{ .Labels.instance }}/runbooks/KubeAuthCertificateExpiring{{ end }}'
      - alert: KubeAuthCertificateExpiring
        expr: component:kubeauth_problem:places{kind="expiring", status="warning"}
        for: 1m
        labels: {severity: warning, kind: "", status: ""}
        annotations: *expiring

      - alert: KubeAuthCertificateExpired
        expr: component:kubeauth_problem:places{kind="expired", status="failing"}
        labels: {severity: critical, kind: "", status: ""}
        annotations: &expired
          summary: "{{ with or $labels.cluster $externalLabels.cluster }}{{ . }}: {{ end }}{{ $labels.component }} has a certificate or token that has expired."
          description: *description
          runbook_url: '{{ range printf `topk(1, kubeauth_build_info{cluster=%q})` $labels.cluster | query }}http://{{ .Labels.instance }}/runbooks/KubeAuthCertificateExpired{{ end }}'
      - alert: KubeAuthCertificateExpired
        expr: component:kubeauth_problem:places{kind="expired", status="warning"}
        for: 1m
        labels: {severity: warning, kind: "", status: ""}
        annotations: *expired

      - alert: KubeAuthChainBroken
        expr: component:kubeauth_problem:places{kind="chain", status="failing"}
        labels: {severity: critical, kind: "", status: ""}
        annotations: &chain
          summary: "{{ with or $labels.cluster $externalLabels.cluster }}{{ . }}: {{ end }}{{ $labels.component }} has a certificate that does not verify."
          description: *description
          runbook_url: '{{ range printf `topk(1, kubeauth_build_info{cluster=%q})` $labels.cluster | query }}http://{{ .Labels.instance }}/runbooks/KubeAuthChainBroken{{ end }}'
      - alert: KubeAuthChainBroken
        expr: component:kubeauth_problem:places{kind="chain", status="warning"}
        for: 1m
        labels: {severity: warning, kind: "", status: ""}
        annotations: *chain

      - alert: KubeAuthObjectMissing
        expr: component:kubeauth_problem:places{kind="missing", status="failing"}
        labels: {severity: critical, kind: "", status: ""}
        annotations: &missing
          summary: "{{ with or $labels.cluster $externalLabels.cluster }}{{ . }}: {{ end }}{{ $labels.component }} lacks an object or file that it needs."
          description: *description
          runbook_url: '{{ range printf `topk(1, kubeauth_build_info{cluster=%q})` $labels.cluster | query }}http://{{ .Labels.instance }}/runbooks/KubeAuthObjectMissing{{ end }}'
      - alert: KubeAuthObjectMissing
        expr: component:kubeauth_problem:places{kind="missing", status="warning"}
        for: 1m
        labels: {severity: warning, kind: "", status: ""}
        annotations: *missing

      - alert: KubeAuthBindingBroken
        expr: component:kubeauth_problem:places{kind="binding", status="failing"}
        labels: {severity: critical, kind: "", status: ""}
        annotations: &binding
          summary: "{{ with or $labels.cluster $externalLabels.cluster }}{{ . }}: {{ end }}{{ $labels.component }} has a binding whose role does not exist."
          description: *description
          runbook_url: '{{ range printf `topk(1, kubeauth_build_info{cluster=%q})` $labels.cluster | query }}http://{{ .Labels.instance }}/runbooks/KubeAuthBindingBroken{{ end }}'
      - alert: KubeAuthBindingBroken
        expr: component:kubeauth_problem:places{kind="binding", status="warning"}
        for: 1m
        labels: {severity: warning, kind: "", status: ""}
        annotations: *binding

      - alert: KubeAuthProblem
        expr: component:kubeauth_problem:places{kind="other", status="failing"}
        labels: {severity: critical, kind: "", status: ""}
        annotations: &other
          summary: "{{ with or $labels.cluster $externalLabels.cluster }}{{ . }}: {{ end }}{{ $labels.component }} has a fault in how it logs in or is authorized."
          description: *description
          runbook_url: '{{ range printf `topk(1, kubeauth_build_info{cluster=%q})` $labels.cluster | query }}http://{{ .Labels.instance }}/runbooks/KubeAuthProblem{{ end }}'
      - alert: KubeAuthProblem
        expr: component:kubeauth_problem:places{kind="other", status="warning"}
        for: 1m
        labels: {severity: warning, kind: "", status: ""}
        annotations: *other

      - alert: KubeAuthCheckUnknown
        expr: component:kubeauth_problem:places{kind="unknown"}
        for: 30m
        labels: {severity: warning, kind: "", status: ""}
        annotations:
          summary: "{{ with or $labels.cluster $externalLabels.cluster }}{{ . }}: {{ end }}{{ $labels.component }} cannot be checked, so a fault there goes unreported."
          description: *description
          runbook_url: '{{ range printf `topk(1, kubeauth_build_info{cluster=%q})` $labels.cluster | query }}http://{{ .Labels.instance }}/runbooks/KubeAuthCheckUnknown{{ end }}'

      - alert: KubeAuthExporterBlind
        expr: component:kubeauth_problem:places{kind="blind"}
        for: 1m
        labels: {severity: critical, kind: "", status: ""}
        annotations:
          summary: "{{ with or $labels.cluster $externalLabels.cluster }}{{ . }}: {{ end }}The exporter is refused by the API server or cannot reach it, so faults go unreported."
          description: *description
          runbook_url: '{{ range printf `topk(1, kubeauth_build_info{cluster=%q})` $labels.cluster | query }}http://{{ .Labels.instance }}/runbooks/KubeAuthExporterBlind{{ end }}'

      - alert: KubeAuthExporterStale
        expr: component:kubeauth_problem:places{kind="stale"}
        for: 10m
        labels: {severity: warning, kind: "", status: ""}
        annotations:
          summary: "{{ with or $labels.cluster $externalLabels.cluster }}{{ . }}: {{ end }}The exporter has a check that does not finish, so faults go unreported."
          description: *description
          runbook_url: '{{ range printf `topk(1, kubeauth_build_info{cluster=%q})` $labels.cluster | query }}http://{{ .Labels.instance }}/runbooks/KubeAuthExporterStale{{ end }}'

      - alert: KubeAuthRecurringDenials
        expr: |
          count by (cluster, component) (
            max by (cluster, node, component) (changes(kubeauth_problem_episodes{check="permission"}[1h])) >= 2
          )
          unless on (cluster, component) max_over_time(node_component:kubeauth_problem:settled{status!="unknown"}[1h])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ with or $labels.cluster $externalLabels.cluster }}{{ . }}: {{ end }}{{ $labels.component }} is refused briefly, again and again."
          description: >-
            {{ $labels.component }} has lost and regained a permission at least three times, and fails or restarts
            each time; reported from {{ $value }} place(s). The exporter's log has each denial, under "Problem found".
          runbook_url: '{{ range printf `topk(1, kubeauth_build_info{cluster=%q})` $labels.cluster | query }}http://{{ .Labels.instance }}/runbooks/KubeAuthRecurringDenials{{ end }}'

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
          summary: "{{ with or $labels.cluster $externalLabels.cluster }}{{ . }}: {{ end }}An exporter cannot be scraped."
          description: "{{ $value }} exporter(s) have not been scraped for 15 minutes, so faults that they would find go unreported."
          runbook_url: '{{ range printf `topk(1, kubeauth_build_info{cluster=%q})` $labels.cluster | query }}http://{{ .Labels.instance }}/runbooks/KubeAuthExporterDown{{ end }}'

      # absent() cannot name a cluster, so those that reported in the last day are remembered.
      - alert: KubeAuthExporterAbsent
        expr: |
          (max_over_time(cluster:kubeauth_replicas:count[1d]) unless cluster:kubeauth_replicas:count)
          or on () absent(kubeauth_build_info)
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ with or $labels.cluster $externalLabels.cluster }}{{ . }}: No exporter is watching this cluster.{{ else }}No exporter is watching a cluster.{{ end }}"
          description: No replica of the exporter has reported for 15 minutes, so the cluster's permissions and certificates are not watched.
          runbook_url: '{{ range printf `topk(1, kubeauth_build_info{cluster=%q})` $labels.cluster | query }}http://{{ .Labels.instance }}/runbooks/KubeAuthExporterAbsent{{ end }}'

      # These three need no exporter: they read what Prometheus already scrapes.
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
          summary: "{{ with or $labels.cluster $externalLabels.cluster }}{{ . }}: {{ end }}{{ $labels.job }} is refused by the API server again and again."
          description: "{{ $value }} instance(s) of {{ $labels.job }} get {{ $labels.code }} to over a tenth of their requests. Give one's log to kube-auth-exporter explain."
          runbook_url: '{{ range printf `topk(1, kubeauth_build_info{cluster=%q})` $labels.cluster | query }}http://{{ .Labels.instance }}/runbooks/KubeAuthClientRefused{{ end }}'

      # Where the exporter reads the same counters, its own alert says more.
      - alert: KubeAuthLoginsFailing
        expr: |
          sum by (cluster, jwt_issuer_hash) (increase(apiserver_authentication_jwt_authenticator_latency_seconds_count{result="failure"}[15m])) > 5
          unless sum by (cluster, jwt_issuer_hash) (increase(apiserver_authentication_jwt_authenticator_latency_seconds_count{result="success"}[15m])) > 0
          unless on (cluster) kubeauth_problem{component="oidc"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ with or $labels.cluster $externalLabels.cluster }}{{ . }}: {{ end }}Every login through one OIDC issuer fails."
          description: The API server has rejected each token of the issuer {{ $labels.jwt_issuer_hash }} for 15 minutes. Its log has the reason, under "Unable to authenticate the request".
          runbook_url: '{{ range printf `topk(1, kubeauth_build_info{cluster=%q})` $labels.cluster | query }}http://{{ .Labels.instance }}/runbooks/KubeAuthLoginsFailing{{ end }}'

      - alert: KubeAuthStaleTokens
        expr: sum by (cluster) (rate(serviceaccount_stale_tokens_total[30m])) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ with or $labels.cluster $externalLabels.cluster }}{{ . }}: {{ end }}A pod does not read its token again, and will get 401 when it ends."
          description: A pod still sends a service account token that the kubelet has replaced. The audit log names it.
          runbook_url: '{{ range printf `topk(1, kubeauth_build_info{cluster=%q})` $labels.cluster | query }}http://{{ .Labels.instance }}/runbooks/KubeAuthStaleTokens{{ end }}'
