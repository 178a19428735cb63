# What must hold whichever alert it is. An alert that fires without a break
# has 40 samples in 20 minutes.
rule_files: [rules.yaml]
evaluation_interval: 30s
tests:
  - name: a fault on many nodes and requests is one alert for each cluster, with a count
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="x", reason="denied", status="failing", cluster="a", node="n1"}', values: 1x10}
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="y", reason="denied", status="failing", cluster="a", node="n1"}', values: 1x10}
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="x", reason="denied", status="failing", cluster="a", node="n2"}', values: 1x10}
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="x", reason="denied", status="failing", cluster="a", node="n3"}', values: 1x10}
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="x", reason="denied", status="failing", cluster="b", node="n1"}', values: 1x10}
    promql_expr_test:
      - expr: count by (cluster) (ALERTS{alertstate="firing", alertname!="KubeAuthExporterAbsent"})
        eval_time: 8m
        exp_samples:
          - {labels: '{cluster="a"}', value: 1}
          - {labels: '{cluster="b"}', value: 1}
      - expr: count by (cluster) (node_component:kubeauth_problem:settled)
        eval_time: 8m
        exp_samples:
          - {labels: '{cluster="a"}', value: 3}
          - {labels: '{cluster="b"}', value: 1}

  - name: the first page counts the nodes that saw the fault later too
    interval: 30s
    input_series:
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="x", reason="denied", status="failing", node="n1"}', values: 1x10}
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="x", reason="denied", status="failing", node="n2"}', values: _x2 1x8}
      - {series: 'kubeauth_problem{check="c", component="kube-proxy", target="x", reason="denied", status="failing", node="n3"}', values: _x2 1x8}
    promql_expr_test:
      - expr: sum by (component) (component:kubeauth_problem:places)
        eval_time: 4m
        exp_samples:
          - {labels: '{component="kubelet"}', value: 2}

  - name: a loss that one replica remembers and the other never saw is one alert, without a break
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="permission", component="ops/widgets", target="ClusterRole widgets", reason="denied", status="warning", pod="elder"}', values: 1x30}
      - {series: 'kubeauth_problem{check="permission", component="ops/widgets", target="list pods", reason="denied", status="warning", pod="younger"}', values: _x10 1x3 stale}
    promql_expr_test:
      - expr: sum(count_over_time(ALERTS{alertstate="firing", alertname="KubeAuthPermissionDenied"}[19m45s]))
        eval_time: 26m
        exp_samples:
          - {labels: '{}', value: 40}

  - name: a warning is a ticket
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="expiring", status="warning"}', values: 1x10}
    promql_expr_test:
      - expr: count by (severity) (ALERTS{alertstate="firing", alertname!="KubeAuthExporterAbsent"})
        eval_time: 8m
        exp_samples:
          - {labels: '{severity="warning"}', value: 1}

  - name: a pod restart neither resolves nor fires again
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="denied", status="failing", node="n1", pod="old"}', values: 1x10 stale}
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="denied", status="failing", node="n1", pod="new"}', values: _x13 1x20}
    promql_expr_test:
      - expr: sum(count_over_time(ALERTS{alertstate="firing", alertname="KubeAuthPermissionDenied"}[19m45s]))
        eval_time: 26m
        exp_samples:
          - {labels: '{}', value: 40}

  - name: nor does a changed reason
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="unknown_authority", status="failing"}', values: 1x10 stale}
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="name_mismatch", status="failing"}', values: _x11 1x20}
    promql_expr_test:
      - expr: sum(count_over_time(ALERTS{alertstate="firing", alertname="KubeAuthChainBroken"}[19m45s]))
        eval_time: 26m
        exp_samples:
          - {labels: '{}', value: 40}

  - name: nor does one unknown cycle
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="denied", status="failing"}', values: 1x10 stale 1x20}
      - {series: 'kubeauth_problem{check="c", component="exporter", target="Kubernetes API", reason="timeout", status="unknown"}', values: _x11 1 stale}
    promql_expr_test:
      - expr: sum(count_over_time(ALERTS{alertstate="firing", alertname="KubeAuthPermissionDenied"}[19m45s]))
        eval_time: 26m
        exp_samples:
          - {labels: '{}', value: 40}
      - expr: count by (alertname) (ALERTS{alertstate="firing", alertname!="KubeAuthExporterAbsent"})
        eval_time: 17m
        exp_samples:
          - {labels: '{alertname="KubeAuthPermissionDenied"}', value: 1}

  - name: nor does half an hour in which the problem cannot be checked
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="denied", status="failing"}', values: 1x10 stale _x29 1x5 stale}
      - {series: 'kubeauth_problem_unseen{check="c", component="kubelet", target="t"}', values: _x11 1x29 stale}
    promql_expr_test:
      - expr: sum(count_over_time(ALERTS{alertstate="firing", alertname="KubeAuthPermissionDenied"}[39m45s]))
        eval_time: 46m
        exp_samples:
          - {labels: '{}', value: 80}
      - expr: ALERTS{alertname="KubeAuthPermissionDenied"}
        eval_time: 55m
        exp_samples: []

  - name: a stream of joining nodes pages no one
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="missing", status="failing", node="n0"}', values: _x1 1x2 stale}
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="missing", status="failing", node="n1"}', values: _x3 1x2 stale}
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="missing", status="failing", node="n2"}', values: _x5 1x2 stale}
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="missing", status="failing", node="n3"}', values: _x7 1x2 stale}
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="missing", status="failing", node="n4"}', values: _x9 1x2 stale}
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="missing", status="failing", node="n5"}', values: _x11 1x2 stale}
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="missing", status="failing", node="n6"}', values: _x13 1x2 stale}
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="missing", status="failing", node="n7"}', values: _x15 1x2 stale}
      - {series: 'up{job="kube-auth-exporter", node="n0"}', values: _x1 0x4 1x60}
      - {series: 'up{job="kube-auth-exporter", node="n1"}', values: _x4 0x4 1x60}
      - {series: 'up{job="kube-auth-exporter", node="n2"}', values: _x7 0x4 1x60}
      - {series: 'up{job="kube-auth-exporter", node="n3"}', values: _x10 0x4 1x60}
      - {series: 'up{job="kube-auth-exporter", node="n4"}', values: _x13 0x4 1x60}
      - {series: 'up{job="kube-auth-exporter", node="n5"}', values: _x16 0x4 1x60}
      - {series: 'up{job="kube-auth-exporter", node="n6"}', values: _x19 0x4 1x60}
      - {series: 'up{job="kube-auth-exporter", node="n7"}', values: _x22 0x4 1x60}
    promql_expr_test:
      - expr: max_over_time(ALERTS{alertstate="firing", alertname!="KubeAuthExporterAbsent"}[1h])
        eval_time: 59m
        exp_samples: []

  - name: a node that is drained away pages no one
    interval: 1m
    input_series:
      - {series: 'up{job="kube-auth-exporter", node="n1"}', values: 1x20 0x8 stale}
    promql_expr_test:
      - expr: max_over_time(ALERTS{alertstate="firing", alertname!="KubeAuthExporterAbsent"}[1h])
        eval_time: 59m
        exp_samples: []

  - name: one long denial is not a recurring one
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="denied", status="failing"}', values: 1x30}
      - {series: 'kubeauth_problem_episodes{check="permission", component="kubelet", target="t"}', values: 1 2 3x28}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing", alertname!="KubeAuthExporterAbsent"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="KubeAuthPermissionDenied"}', value: 1}

  - name: a cluster that falls silent is named, though its agents and other clusters report
    interval: 1m
    input_series:
      - {series: 'kubeauth_build_info{cluster="a"}', values: 1x5 stale}
      - {series: 'kubeauth_build_info{cluster="a", node="n1"}', values: 1x30}
      - {series: 'kubeauth_build_info{cluster="b"}', values: 1x30}
    promql_expr_test:
      - expr: count by (cluster) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{cluster="a"}', value: 1}

  - name: an agent that finds nothing on its host is a ticket, and no page
    interval: 1m
    input_series:
      - {series: 'kubeauth_problem{node="a", check="discovery", component="exporter", target="host", reason="missing", status="unknown"}', values: 1x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing", alertname!="KubeAuthExporterAbsent"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="KubeAuthCheckUnknown"}', value: 1}

  - name: a cluster that falls silent is named, though every pod has a node label
    interval: 1m
    input_series:
      - {series: 'kubeauth_cluster_scope{cluster="a", node="n1"}', values: 1x5 stale}
      - {series: 'kubeauth_build_info{cluster="a", node="n2"}', values: 1x30}
      - {series: 'kubeauth_cluster_scope{cluster="b", node="n1"}', values: 1x30}
    promql_expr_test:
      - expr: count by (cluster) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{cluster="a"}', value: 1}

  - name: an alert names its cluster by its own label, or else by Prometheus's, and says when it began
    interval: 1m
    external_labels: {cluster: hub}
    input_series:
      - {series: 'kubeauth_problem{cluster="a", check="c", component="dns", target="t", reason="denied", status="failing", instance="a:1", namespace="ns", pod="p"}', values: 1x10}
      - {series: 'kubeauth_problem_start_timestamp_seconds{cluster="a", check="c", component="dns", target="t", instance="a:1"}', values: 1800000000.5+0x10}
      - {series: 'kubeauth_problem{check="c", component="dns", target="t", reason="denied", status="failing", instance="a:1"}', values: 1x10}
    alert_rule_test:
      - eval_time: 2m
        alertname: KubeAuthPermissionDenied
        exp_alerts:
          - exp_labels: {cluster: a, component: dns, severity: critical}
            exp_annotations:
              summary: "a: dns is refused a request that it needs."
              description: |-
                dns: t (denied), across the cluster
                First seen: 2027-01-15 08:00:00 UTC
                For the fix, run with kubectl set to cluster a:
                kubectl get --raw '/api/v1/namespaces/ns/pods/p:1/proxy/status.txt?id='
                Without the API server, run on one of the cluster's nodes:
                curl 'http://a:1/status.txt?id='

                Reported from 1 place(s).
              runbook_url: ""
          - exp_labels: {component: dns, severity: critical}
            exp_annotations:
              summary: "hub: dns is refused a request that it needs."
              description: |-
                dns: t (denied), across the cluster
                For the fix, run from the network of cluster hub:
                curl 'http://a:1/status.txt?id='

                Reported from 1 place(s).
              runbook_url: ""

  - name: an agent without a node label does not stand in for a Deployment that has gone
    interval: 1m
    input_series:
      - {series: 'kubeauth_cluster_scope{cluster="a", instance="replica"}', values: 1x5 stale}
      - {series: 'kubeauth_build_info{cluster="a", instance="agent"}', values: 1x30}
    promql_expr_test:
      - expr: count by (cluster) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{cluster="a"}', value: 1}

  - name: a failure pages after 90 seconds with its cause and owner, and ends soon after a repair
    interval: 30s
    input_series:
      - {series: 'kubeauth_build_info{node="n1", instance="a:10078", namespace="ns", pod="p"}', values: 1x60}
      - {series: 'kubeauth_check_last_run_timestamp_seconds{node="n1", check="c"}', values: 1x60}
      - {series: 'kubeauth_component_info{component="kubelet", owner="nodes"}', values: 1x60}
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="expired", status="failing", node="n1", instance="a:10078", namespace="ns", pod="p"}', values: _x20 1x9 stale}
      - {series: 'kubeauth_problem_info{check="c", component="kubelet", target="t", reason="expired", status="failing", node="n1", instance="a:10078", namespace="ns", pod="p", id="1f", cause="It ended.", impact="It is down."}', values: _x20 1x9 stale}
    alert_rule_test:
      - {eval_time: 11m, alertname: KubeAuthCertificateExpired, exp_alerts: []}
      - eval_time: 11m30s
        alertname: KubeAuthCertificateExpired
        exp_alerts: &described
          - exp_labels: {component: kubelet, owner: nodes, severity: critical}
            exp_annotations:
              summary: kubelet has a certificate or token that has expired.
              description: |-
                kubelet: t (expired), on node n1
                Cause: It ended.
                Impact: It is down.
                For the fix, run:
                kubectl get --raw '/api/v1/namespaces/ns/pods/p:10078/proxy/status.txt?id=1f'
                Without the API server, run on node n1:
                curl 'http://a:10078/status.txt?id=1f'

                Reported from 1 place(s).
              runbook_url: http://a:10078/runbooks/KubeAuthCertificateExpired
      - {eval_time: 15m, alertname: KubeAuthCertificateExpired, exp_alerts: *described}
      - {eval_time: 16m, alertname: KubeAuthCertificateExpired, exp_alerts: []}

  - name: a failure that lasts one round, and an API server that restarts, page no one
    interval: 30s
    input_series:
      - {series: 'kubeauth_build_info{}', values: 1x60}
      - {series: 'kubeauth_problem{check="c", component="kubelet", target="t", reason="denied", status="failing"}', values: _x20 1x2 stale}
      - {series: 'kubeauth_problem{check="c", component="exporter", target="Kubernetes API", reason="unreachable", status="unknown"}', values: _x30 1x6 stale}
    promql_expr_test:
      - expr: max_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 29m
        exp_samples: []
