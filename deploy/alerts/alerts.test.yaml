# Each alert: quiet at first, firing, and quiet again after the repair.
rule_files: [rules.yaml]
evaluation_interval: 30s
tests:
  - name: KubeAuthPermissionDenied
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="denied", status="failing", instance="a:1"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 1m, alertname: KubeAuthPermissionDenied, exp_alerts: []}
      - {eval_time: 17m, alertname: KubeAuthPermissionDenied, exp_alerts: []}
      - eval_time: 2m
        alertname: KubeAuthPermissionDenied
        exp_alerts:
          - exp_labels: {component: kubelet, severity: critical}
            exp_annotations:
              summary: kubelet is refused a request that it needs.
              description: "kubelet: t (denied), across the cluster\nFor the fix, run:\ncurl 'http://a:1/status.txt?id='\n\nReported from 1 place(s)."
              runbook_url: ""

  - name: KubeAuthCredentialRejected
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="unauthenticated", status="failing", instance="a:1"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 1m, alertname: KubeAuthCredentialRejected, exp_alerts: []}
      - {eval_time: 17m, alertname: KubeAuthCredentialRejected, exp_alerts: []}
      - eval_time: 2m
        alertname: KubeAuthCredentialRejected
        exp_alerts:
          - exp_labels: {component: kubelet, severity: critical}
            exp_annotations:
              summary: kubelet cannot log in as itself.
              description: "kubelet: t (unauthenticated), across the cluster\nFor the fix, run:\ncurl 'http://a:1/status.txt?id='\n\nReported from 1 place(s)."
              runbook_url: ""

  - name: KubeAuthCertificateExpiring
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="expiring", status="failing", instance="a:1"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 1m, alertname: KubeAuthCertificateExpiring, exp_alerts: []}
      - {eval_time: 17m, alertname: KubeAuthCertificateExpiring, exp_alerts: []}
      - eval_time: 2m
        alertname: KubeAuthCertificateExpiring
        exp_alerts:
          - exp_labels: {component: kubelet, severity: critical}
            exp_annotations:
              summary: kubelet has a certificate or token that is near its end.
              description: "kubelet: t (expiring), across the cluster\nFor the fix, run:\ncurl 'http://a:1/status.txt?id='\n\nReported from 1 place(s)."
              runbook_url: ""

  - name: KubeAuthCertificateExpired
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="expired", status="failing", instance="a:1"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 1m, alertname: KubeAuthCertificateExpired, exp_alerts: []}
      - {eval_time: 17m, alertname: KubeAuthCertificateExpired, exp_alerts: []}
      - eval_time: 2m
        alertname: KubeAuthCertificateExpired
        exp_alerts:
          - exp_labels: {component: kubelet, severity: critical}
            exp_annotations:
              summary: kubelet has a certificate or token that has expired.
              description: "kubelet: t (expired), across the cluster\nFor the fix, run:\ncurl 'http://a:1/status.txt?id='\n\nReported from 1 place(s)."
              runbook_url: ""

  - name: KubeAuthChainBroken
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="unknown_authority", status="failing", instance="a:1"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 1m, alertname: KubeAuthChainBroken, exp_alerts: []}
      - {eval_time: 17m, alertname: KubeAuthChainBroken, exp_alerts: []}
      - eval_time: 2m
        alertname: KubeAuthChainBroken
        exp_alerts:
          - exp_labels: {component: kubelet, severity: critical}
            exp_annotations:
              summary: kubelet has a certificate that does not verify.
              description: "kubelet: t (unknown_authority), across the cluster\nFor the fix, run:\ncurl 'http://a:1/status.txt?id='\n\nReported from 1 place(s)."
              runbook_url: ""

  - name: KubeAuthObjectMissing
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="missing", status="failing", instance="a:1"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 1m, alertname: KubeAuthObjectMissing, exp_alerts: []}
      - {eval_time: 17m, alertname: KubeAuthObjectMissing, exp_alerts: []}
      - eval_time: 2m
        alertname: KubeAuthObjectMissing
        exp_alerts:
          - exp_labels: {component: kubelet, severity: critical}
            exp_annotations:
              summary: kubelet lacks an object or file that it needs.
              description: "kubelet: t (missing), across the cluster\nFor the fix, run:\ncurl 'http://a:1/status.txt?id='\n\nReported from 1 place(s)."
              runbook_url: ""

  - name: KubeAuthBindingBroken
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="role_missing", status="failing", instance="a:1"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 1m, alertname: KubeAuthBindingBroken, exp_alerts: []}
      - {eval_time: 17m, alertname: KubeAuthBindingBroken, exp_alerts: []}
      - eval_time: 2m
        alertname: KubeAuthBindingBroken
        exp_alerts:
          - exp_labels: {component: kubelet, severity: critical}
            exp_annotations:
              summary: kubelet has a binding whose role does not exist.
              description: "kubelet: t (role_missing), across the cluster\nFor the fix, run:\ncurl 'http://a:1/status.txt?id='\n\nReported from 1 place(s)."
              runbook_url: ""

  - name: KubeAuthProblem
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="not_reloaded", status="failing", instance="a:1"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 1m, alertname: KubeAuthProblem, exp_alerts: []}
      - {eval_time: 17m, alertname: KubeAuthProblem, exp_alerts: []}
      - eval_time: 2m
        alertname: KubeAuthProblem
        exp_alerts:
          - exp_labels: {component: kubelet, severity: critical}
            exp_annotations:
              summary: kubelet has a fault in how it logs in or is authorized.
              description: "kubelet: t (not_reloaded), across the cluster\nFor the fix, run:\ncurl 'http://a:1/status.txt?id='\n\nReported from 1 place(s)."
              runbook_url: ""

  - name: KubeAuthCheckUnknown
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="timeout", status="unknown", instance="a:1"}', values: 1x40 stale}
    alert_rule_test:
      - {eval_time: 30m, alertname: KubeAuthCheckUnknown, exp_alerts: []}
      - {eval_time: 47m, alertname: KubeAuthCheckUnknown, exp_alerts: []}
      - eval_time: 36m
        alertname: KubeAuthCheckUnknown
        exp_alerts:
          - exp_labels: {component: kubelet, severity: warning}
            exp_annotations:
              summary: kubelet cannot be checked, so a fault there goes unreported.
              description: "kubelet: t (timeout), across the cluster\nFor the fix, run:\ncurl 'http://a:1/status.txt?id='\n\nReported from 1 place(s)."
              runbook_url: ""

  - name: KubeAuthExporterBlind
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="exporter", target="Kubernetes API", reason="denied", status="unknown", instance="a:1"}', values: 1x40 stale}
    alert_rule_test:
      - {eval_time: 4m, alertname: KubeAuthExporterBlind, exp_alerts: []}
      - {eval_time: 47m, alertname: KubeAuthExporterBlind, exp_alerts: []}
      - eval_time: 6m
        alertname: KubeAuthExporterBlind
        exp_alerts:
          - exp_labels: {component: exporter, severity: critical}
            exp_annotations:
              summary: The exporter is refused by the API server or cannot reach it, so faults go unreported.
              description: "exporter: Kubernetes API (denied), across the cluster\nFor the fix, run:\ncurl 'http://a:1/status.txt?id='\n\nIf the API server is down, run on a control-plane node:\nsudo crictl ps -a --name kube-apiserver\nTo check its certificates, copy the exporter's binary there and run:\nsudo ./kube-auth-exporter check --scope=node\n\nReported from 1 place(s)."
              runbook_url: ""

  - name: KubeAuthExporterStale
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="exporter", target="t", reason="stale", status="unknown", instance="a:1"}', values: 1x40 stale}
    alert_rule_test:
      - {eval_time: 13m, alertname: KubeAuthExporterStale, exp_alerts: []}
      - {eval_time: 47m, alertname: KubeAuthExporterStale, exp_alerts: []}
      - eval_time: 15m
        alertname: KubeAuthExporterStale
        exp_alerts:
          - exp_labels: {component: exporter, severity: warning}
            exp_annotations:
              summary: The exporter has a check that does not finish, so faults go unreported.
              description: "exporter: t (stale), across the cluster\nFor the fix, run:\ncurl 'http://a:1/status.txt?id='\n\nReported from 1 place(s)."
              runbook_url: ""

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
              summary: kubelet is refused briefly, again and again.
              description: "kubelet has lost and regained a permission at least three times, and fails or restarts each time; reported from 1 place(s). The exporter's log has each denial, under \"Problem found\"."
              runbook_url: ""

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
              runbook_url: ""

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
              runbook_url: ""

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
              summary: dns is refused by the API server again and again.
              description: 1 instance(s) of dns get 403 to over a tenth of their requests. Give one's log to kube-auth-exporter explain.
              runbook_url: ""

  - name: KubeAuthLoginsFailing
    interval: 1m
    input_series:
      - {series: 'apiserver_authentication_jwt_authenticator_latency_seconds_count{jwt_issuer_hash="sha256:aa", result="success"}', values: 0+1x10 10x40 11+1x30}
      - {series: 'apiserver_authentication_jwt_authenticator_latency_seconds_count{jwt_issuer_hash="sha256:aa", result="failure"}', values: 0x10 0+2x40 80x30}
      # Some stale tokens beside good ones.
      - {series: 'apiserver_authentication_jwt_authenticator_latency_seconds_count{jwt_issuer_hash="sha256:bb", result="success"}', values: 0+1x80}
      - {series: 'apiserver_authentication_jwt_authenticator_latency_seconds_count{jwt_issuer_hash="sha256:bb", result="failure"}', values: 0+5x80}
      # The exporter reports this one itself.
      - {series: 'apiserver_authentication_jwt_authenticator_latency_seconds_count{cluster="b", jwt_issuer_hash="sha256:cc", result="failure"}', values: 0+5x80}
      - {series: 'kubeauth_problem{cluster="b", component="oidc"}', values: 1x80}
    alert_rule_test:
      - {eval_time: 20m, alertname: KubeAuthLoginsFailing, exp_alerts: []}
      - {eval_time: 55m, alertname: KubeAuthLoginsFailing, exp_alerts: []}
      - eval_time: 35m
        alertname: KubeAuthLoginsFailing
        exp_alerts:
          - exp_labels: {severity: warning, jwt_issuer_hash: "sha256:aa"}
            exp_annotations:
              summary: Every login through one OIDC issuer fails.
              description: The API server has rejected each token of the issuer sha256:aa for 15 minutes. Its log has the reason, under "Unable to authenticate the request".
              runbook_url: ""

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
              runbook_url: ""
