# An example: merge the inner route and the inhibitions into your own file.
route:
  receiver: tickets
  group_by: [cluster, alertname]
  routes:
    # One outage can raise several alerts, from the cluster and from its nodes.
    # Grouping by cluster makes them one page.
    - matchers: [alertname =~ "KubeAuth.*", severity = "critical"]
      receiver: pager
      group_by: [cluster]
      group_wait: 30s
      group_interval: 1m
      repeat_interval: 4h

inhibit_rules:
  - source_matchers: [alertname =~ "KubeAuth.*", severity = "critical"]
    target_matchers: [severity = "warning"]
    equal: [cluster, alertname, component]
  # Only the cluster scope sees a broken binding; the nodes see its denials.
  - source_matchers: [alertname = "KubeAuthBindingBroken", severity = "critical"]
    target_matchers: [alertname = "KubeAuthPermissionDenied"]
    equal: [cluster, component]
  - source_matchers: [alertname =~ "KubeAuthExporter(Blind|Absent)"]
    target_matchers: [alertname =~ "KubeAuth(CheckUnknown|ExporterStale|ExporterDown)"]
    equal: [cluster]

receivers:
  - name: pager
    webhook_configs:
      - url: http://pager.example/alerts
  - name: tickets
    webhook_configs:
      - url: http://tickets.example/alerts
