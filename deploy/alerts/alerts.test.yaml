# Each alert: quiet at first, firing, and quiet again after the repair.
rule_files: [rules.yaml]
evaluation_interval: 30s
tests:
  - name: KubeAuthPermissionDenied
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="denied", status="failing"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 4m, alertname: KubeAuthPermissionDenied, exp_alerts: []}
      - {eval_time: 17m, alertname: KubeAuthPermissionDenied, exp_alerts: []}
      - eval_time: 6m
        alertname: KubeAuthPermissionDenied
        exp_alerts:
          - exp_labels: {component: kubelet, severity: critical}
            exp_annotations:
              summary: A component is refused a request that it needs.
              description: "kubelet is refused what it needs, and cannot do that part of its work: t (denied); reported from 1 place(s). For the cause and the fix, run this (on a node, with --scope=node): kube-auth-exporter explain --component 'kubelet'"
              runbook_url: docs/runbooks/KubeAuthPermissionDenied.md

  - name: KubeAuthCredentialRejected
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="unauthenticated", status="failing"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 4m, alertname: KubeAuthCredentialRejected, exp_alerts: []}
      - {eval_time: 17m, alertname: KubeAuthCredentialRejected, exp_alerts: []}
      - eval_time: 6m
        alertname: KubeAuthCredentialRejected
        exp_alerts:
          - exp_labels: {component: kubelet, severity: critical}
            exp_annotations:
              summary: A component's credential is not accepted.
              description: "kubelet cannot log in as itself, so its requests fail: t (unauthenticated); reported from 1 place(s). For the cause and the fix, run this (on a node, with --scope=node): kube-auth-exporter explain --component 'kubelet'"
              runbook_url: docs/runbooks/KubeAuthCredentialRejected.md

  - name: KubeAuthCertificateExpiring
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="expiring", status="failing"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 4m, alertname: KubeAuthCertificateExpiring, exp_alerts: []}
      - {eval_time: 17m, alertname: KubeAuthCertificateExpiring, exp_alerts: []}
      - eval_time: 6m
        alertname: KubeAuthCertificateExpiring
        exp_alerts:
          - exp_labels: {component: kubelet, severity: critical}
            exp_annotations:
              summary: A certificate or token is near its end.
              description: "A certificate or token of kubelet has not been renewed, and its connections will fail when it ends: t (expiring); reported from 1 place(s). For the cause and the fix, run this (on a node, with --scope=node): kube-auth-exporter explain --component 'kubelet'"
              runbook_url: docs/runbooks/KubeAuthCertificateExpiring.md

  - name: KubeAuthCertificateExpired
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="expired", status="failing"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 4m, alertname: KubeAuthCertificateExpired, exp_alerts: []}
      - {eval_time: 17m, alertname: KubeAuthCertificateExpired, exp_alerts: []}
      - eval_time: 6m
        alertname: KubeAuthCertificateExpired
        exp_alerts:
          - exp_labels: {component: kubelet, severity: critical}
            exp_annotations:
              summary: A certificate or token has expired.
              description: "A certificate or token of kubelet has ended, so new connections that use it fail: t (expired); reported from 1 place(s). For the cause and the fix, run this (on a node, with --scope=node): kube-auth-exporter explain --component 'kubelet'"
              runbook_url: docs/runbooks/KubeAuthCertificateExpired.md

  - name: KubeAuthChainBroken
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="unknown_authority", status="failing"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 4m, alertname: KubeAuthChainBroken, exp_alerts: []}
      - {eval_time: 17m, alertname: KubeAuthChainBroken, exp_alerts: []}
      - eval_time: 6m
        alertname: KubeAuthChainBroken
        exp_alerts:
          - exp_labels: {component: kubelet, severity: critical}
            exp_annotations:
              summary: A certificate does not verify.
              description: "A certificate of kubelet does not verify, so its peers refuse it: t (unknown_authority); reported from 1 place(s). For the cause and the fix, run this (on a node, with --scope=node): kube-auth-exporter explain --component 'kubelet'"
              runbook_url: docs/runbooks/KubeAuthChainBroken.md

  - name: KubeAuthObjectMissing
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="missing", status="failing"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 4m, alertname: KubeAuthObjectMissing, exp_alerts: []}
      - {eval_time: 17m, alertname: KubeAuthObjectMissing, exp_alerts: []}
      - eval_time: 6m
        alertname: KubeAuthObjectMissing
        exp_alerts:
          - exp_labels: {component: kubelet, severity: critical}
            exp_annotations:
              summary: An object or file that a component needs is missing.
              description: "kubelet lacks an object or file, and cannot start or log in without it: t (missing); reported from 1 place(s). For the cause and the fix, run this (on a node, with --scope=node): kube-auth-exporter explain --component 'kubelet'"
              runbook_url: docs/runbooks/KubeAuthObjectMissing.md

  - name: KubeAuthBindingBroken
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="role_missing", status="failing"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 4m, alertname: KubeAuthBindingBroken, exp_alerts: []}
      - {eval_time: 17m, alertname: KubeAuthBindingBroken, exp_alerts: []}
      - eval_time: 6m
        alertname: KubeAuthBindingBroken
        exp_alerts:
          - exp_labels: {component: kubelet, severity: critical}
            exp_annotations:
              summary: A binding names a role that does not exist.
              description: "A binding (kubelet) names a role that is gone, so its subjects have lost what it granted: t (role_missing); reported from 1 place(s). For the cause and the fix, run this (on a node, with --scope=node): kube-auth-exporter explain --component 'kubelet'"
              runbook_url: docs/runbooks/KubeAuthBindingBroken.md

  - name: KubeAuthProblem
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="not_reloaded", status="failing"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 4m, alertname: KubeAuthProblem, exp_alerts: []}
      - {eval_time: 17m, alertname: KubeAuthProblem, exp_alerts: []}
      - eval_time: 6m
        alertname: KubeAuthProblem
        exp_alerts:
          - exp_labels: {component: kubelet, severity: critical}
            exp_annotations:
              summary: A check has found a fault that no other alert covers.
              description: "kubelet has a fault in how it logs in or is authorized: t (not_reloaded); reported from 1 place(s). For the cause and the fix, run this (on a node, with --scope=node): kube-auth-exporter explain --component 'kubelet'"
              runbook_url: docs/runbooks/KubeAuthProblem.md

  - name: KubeAuthCheckUnknown
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="timeout", status="unknown"}', values: 1x40 stale}
    alert_rule_test:
      - {eval_time: 30m, alertname: KubeAuthCheckUnknown, exp_alerts: []}
      - {eval_time: 47m, alertname: KubeAuthCheckUnknown, exp_alerts: []}
      - eval_time: 36m
        alertname: KubeAuthCheckUnknown
        exp_alerts:
          - exp_labels: {component: kubelet, severity: warning}
            exp_annotations:
              summary: A check has had no answer for a long time.
              description: "Nothing is known about a part of kubelet, so a fault there goes unreported: t (timeout); reported from 1 place(s). For the cause and the fix, run this (on a node, with --scope=node): kube-auth-exporter explain --component 'kubelet'"
              runbook_url: docs/runbooks/KubeAuthCheckUnknown.md

  - name: KubeAuthExporterBlind
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="exporter", target="Kubernetes API", reason="denied", status="unknown"}', values: 1x40 stale}
    alert_rule_test:
      - {eval_time: 4m, alertname: KubeAuthExporterBlind, exp_alerts: []}
      - {eval_time: 47m, alertname: KubeAuthExporterBlind, exp_alerts: []}
      - eval_time: 6m
        alertname: KubeAuthExporterBlind
        exp_alerts:
          - exp_labels: {component: exporter, severity: critical}
            exp_annotations:
              summary: The exporter's own requests to the API server fail.
              description: "The exporter is refused by the API server or cannot reach it, so faults go unreported, and others may be cut off too: Kubernetes API (denied); reported from 1 place(s). For the cause and the fix, run this (on a node, with --scope=node): kube-auth-exporter explain --component 'exporter'"
              runbook_url: docs/runbooks/KubeAuthExporterBlind.md

  - name: KubeAuthExporterStale
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="exporter", target="t", reason="stale", status="unknown"}', values: 1x40 stale}
    alert_rule_test:
      - {eval_time: 13m, alertname: KubeAuthExporterStale, exp_alerts: []}
      - {eval_time: 47m, alertname: KubeAuthExporterStale, exp_alerts: []}
      - eval_time: 15m
        alertname: KubeAuthExporterStale
        exp_alerts:
          - exp_labels: {component: exporter, severity: warning}
            exp_annotations:
              summary: A check has stopped finishing.
              description: "A check is stuck, so its results have expired and faults go unreported: t (stale); reported from 1 place(s). For the cause and the fix, run this (on a node, with --scope=node): kube-auth-exporter explain --component 'exporter'"
              runbook_url: docs/runbooks/KubeAuthExporterStale.md

  - name: KubeAuthRecurringDenials
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem_episodes{check="permission", component="kubelet", target="t"}', values: 1x10 2x10 3x90}
    alert_rule_test:
      - {eval_time: 20m, alertname: KubeAuthRecurringDenials, exp_alerts: []}
      - {eval_time: 90m, alertname: KubeAuthRecurringDenials, exp_alerts: []}
      - eval_time: 30m
        alertname: KubeAuthRecurringDenials
        exp_alerts:
          - exp_labels: {component: kubelet, severity: warning}
            exp_annotations:
              summary: A component is refused briefly, again and again.
              description: "kubelet has lost and regained a permission at least three times, and fails or restarts each time; reported from 1 place(s). The exporter's log has each denial, under \"Problem found\"."
              runbook_url: docs/runbooks/KubeAuthRecurringDenials.md

  - name: KubeAuthExporterDown
    interval: 1m
    input_series:
      - {series: 'up{job="kube-auth-exporter", instance="a"}', values: 1x5 0x30 1x5}
    alert_rule_test:
      - {eval_time: 15m, alertname: KubeAuthExporterDown, exp_alerts: []}
      - {eval_time: 40m, alertname: KubeAuthExporterDown, exp_alerts: []}
      - eval_time: 25m
        alertname: KubeAuthExporterDown
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: An exporter cannot be scraped.
              description: "1 exporter(s) have not been scraped for 15 minutes, so faults that they would find go unreported."
              runbook_url: docs/runbooks/KubeAuthExporterDown.md

  - name: KubeAuthExporterAbsent
    interval: 1m
    input_series:
      - {series: 'kubeauth_build_info{instance="a"}', values: 1x5 stale _x30 1x5}
    alert_rule_test:
      - {eval_time: 15m, alertname: KubeAuthExporterAbsent, exp_alerts: []}
      - {eval_time: 40m, alertname: KubeAuthExporterAbsent, exp_alerts: []}
      - eval_time: 25m
        alertname: KubeAuthExporterAbsent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No exporter is watching a cluster.
              description: "No replica of the exporter has reported for 15 minutes, so the cluster's permissions and certificates are not watched."
              runbook_url: docs/runbooks/KubeAuthExporterAbsent.md

  - name: KubeAuthClientRefused
    interval: 1m
    input_series:
      - {series: 'rest_client_requests_total{job="dns", instance="a", code="403", method="GET"}', values: 0+2x30 60x30}
      - {series: 'rest_client_requests_total{job="dns", instance="a", code="200", method="GET"}', values: 0+2x60}
      # Neither a kubelet's odd refusal nor a quota's is one.
      - {series: 'rest_client_requests_total{job="kubelet", instance="a", code="403", method="GET"}', values: 0+1x60}
      - {series: 'rest_client_requests_total{job="kubelet", instance="a", code="200", method="PUT"}', values: 0+30x60}
      - {series: 'rest_client_requests_total{job="controllers", instance="a", code="403", method="POST"}', values: 0+30x60}
    alert_rule_test:
      - {eval_time: 14m, alertname: KubeAuthClientRefused, exp_alerts: []}
      - {eval_time: 42m, alertname: KubeAuthClientRefused, exp_alerts: []}
      - eval_time: 20m
        alertname: KubeAuthClientRefused
        exp_alerts:
          - exp_labels: {job: dns, code: "403", severity: warning}
            exp_annotations:
              summary: A client of the API server is refused again and again.
              description: 1 instance(s) of dns get 403 to over a tenth of their requests. Give one's log to kube-auth-exporter explain.
              runbook_url: docs/runbooks/KubeAuthClientRefused.md

  - name: KubeAuthStaleTokens
    interval: 1m
    input_series:
      - {series: 'serviceaccount_stale_tokens_total{instance="a"}', values: 0+1x70 70x40}
    alert_rule_test:
      - {eval_time: 50m, alertname: KubeAuthStaleTokens, exp_alerts: []}
      - {eval_time: 105m, alertname: KubeAuthStaleTokens, exp_alerts: []}
      - eval_time: 65m
        alertname: KubeAuthStaleTokens
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: A pod does not read its token again, and will get 401 when it ends.
              description: A pod still sends a service account token that the kubelet has replaced. The audit log names it.
              runbook_url: docs/runbooks/KubeAuthStaleTokens.md
