package main

import "github.com/grafana/grafana-foundation-sdk/go/dashboard"

func overview() *dashboard.DashboardBuilder {
	problems := func(status string) string {
		return orZero(`count(count by (cluster, check, component, target) (kubeauth_problem{` + inCluster + `, status="` + status + `"}))`)
	}
	worst := func(status, value string) string {
		return value + ` * max by (cluster, component) (kubeauth_problem{` + inCluster + `, status="` + status + `"})`
	}
	return newDashboard("overview", "Overview").
		WithPanel(figure("Failing", "Causes, counted once however many nodes report them.", "none", problems("failing"), from(0, "green"), from(1, "red"))).
		WithPanel(figure("Unknown", "Questions that have no answer. Neither healthy nor broken.", "none", problems("unknown"), from(0, "green"), from(1, "purple"))).
		WithPanel(figure("Warnings", "Faults that have broken nothing yet.", "none", problems("warning"), from(0, "green"), from(1, "orange"))).
		WithPanel(figure("Skipped", "What cannot be seen, by the exporter that skips most in each check.", "none",
			`sum(max by (cluster, check) (kubeauth_results{`+inCluster+`, status="skipped"}))`)).
		WithPanel(figure("Oldest check", "Since the least recent check of any exporter finished.", "s",
			`time() - min(kubeauth_check_last_run_timestamp_seconds{`+inCluster+`})`, from(0, "green"), from(180, "red"))).
		WithPanel(figure("Exporters", "Replicas and node agents that report.", "none", `count(kubeauth_build_info{`+inCluster+`})`)).
		WithPanel(list("Problems", "Causes only. Run `kube-auth-exporter check` for the fix.", "none", sortField{"Reported by", true},
			`topk(200, count by (cluster, status, component, check, target, reason) (kubeauth_problem{`+inCluster+`}))`)).
		WithPanel(timeline("Components", "Each component's worst problem. Blank where nothing is known.", "{{component}}",
			worst("failing", "3")+" or "+worst("unknown", "2")+" or "+worst("warning", "1")+
				` or 3 * (1 - min by (cluster, component) (kubeauth_permission_allowed{`+inCluster+`}))`+
				` or 3 * (1 - min by (cluster, component) (kubeauth_certificate_chain_valid{`+inCluster+`}))`,
			state{"0", "Healthy", "green"}, state{"1", "Warning", "orange"}, state{"2", "Unknown", "purple"}, state{"3", "Failing", "red"})).
		WithPanel(list("Next expiries", "Includes certificates that get no verdict, such as superseded CAs.", "dtdurations", sortField{Field: "Time left"},
			`bottomk(20, min by (cluster, component, source) (kubeauth_certificate_not_after_timestamp_seconds{`+inCluster+`}) - time())`).Span(halfWidth)).
		WithPanel(list("Seen in the last day", "Warnings and failures, healed or not.", "dateTimeFromNow", sortField{"Last seen", true},
			`topk(50, 1000 * max by (cluster, component, check, target) (kubeauth_problem_last_seen_timestamp_seconds{`+inCluster+`}))`).Span(halfWidth))
}

func permissions() *dashboard.DashboardBuilder {
	const request = "verb, api_group, resource, resource_namespace, resource_name"
	return newDashboard("permissions", "Permissions").
		WithVariable(labelVariable("component", "kubeauth_identity_info{"+inCluster+"}")).
		WithPanel(list("Requests", "Denied ones first. A request is denied if any exporter finds it so.", "bool_yes_no", sortField{Field: "Allowed"},
			`min by (cluster, component, `+request+`) (kubeauth_permission_allowed{`+ofComponent+`})`).Height(12)).
		WithPanel(timeline("Over time", "Blank where the answer is unknown. Choose components to keep it legible.", "{{component}}: {{verb}} {{resource}}",
			`min by (cluster, component, verb, resource) (kubeauth_permission_allowed{`+ofComponent+`})`,
			state{"0", "Denied", "red"}, state{"1", "Allowed", "green"}).Height(20)).
		WithPanel(list("Watched workloads", "By how deeply each is watched. `kube-auth-exporter check -v` names them.", "none", sortField{"Workloads", true},
			`max by (cluster, depth) (kubeauth_watched_workloads{`+inCluster+`})`).Span(halfWidth)).
		WithPanel(list("Lost grants", "The role or binding behind each loss. A replica that has started since may not know of it.", "none", sortField{"Reported by", true},
			`topk(100, count by (cluster, status, component, target) (kubeauth_problem{`+ofComponent+`, reason=~"denied|role_missing"}))`).Span(halfWidth)).
		WithPanel(list("Must be refused", "Healthy when none is allowed.", "bool_yes_no", sortField{"Allowed", true},
			`max by (cluster, component, `+request+`) (kubeauth_forbidden_permission_allowed{`+ofComponent+`})`).Span(halfWidth)).
		WithPanel(list("Identities", "As whom, and how, each component is reviewed.", "none", sortField{"Exporters", true},
			`topk(100, count by (cluster, component, user, method) (kubeauth_identity_info{`+ofComponent+`}))`).Span(halfWidth))
}

func certificates() *dashboard.DashboardBuilder {
	const onNode = inCluster + `, node=~"$node"`
	soonest := func(labels, metric string) string {
		return `bottomk(100, min by (cluster, node, component, ` + labels + `) (` + metric + `{` + onNode + `}) - time())`
	}
	timeLeft := sortField{Field: "Time left"}
	return newDashboard("certificates", "Certificates and nodes").
		WithVariable(labelVariable("node", "kubeauth_build_info{"+inCluster+"}")).
		WithPanel(timeline("Logins", "Whether every chosen node's credential is accepted. Blank where that is unknown.", "{{component}}",
			`min by (cluster, component) (kubeauth_credential_accepted{`+onNode+`})`,
			state{"0", "Rejected", "red"}, state{"1", "Accepted", "green"}).Height(7)).
		WithPanel(list("Nodes with problems", "The 100 with most.", "none", sortField{"Problems", true},
			`topk(100, count by (cluster, node, component, reason) (kubeauth_problem{`+onNode+`, node!=""}))`).Span(halfWidth)).
		WithPanel(list("Clock skew", "Distance from the API server's clock. Over a minute breaks fresh tokens.", "s", sortField{"Skew", true},
			`topk(20, max by (cluster, node) (abs(kubeauth_clock_skew_seconds{`+onNode+`})))`).Span(halfWidth)).
		WithPanel(list("Certificates", "The 100 that end first.", "dtdurations", timeLeft,
			soonest("source, subject_cn, issuer_cn", "kubeauth_certificate_not_after_timestamp_seconds"))).
		WithPanel(list("Chains", "Broken ones first.", "bool_yes_no", sortField{Field: "Valid"},
			`bottomk(100, min by (cluster, node, component, source, trust) (kubeauth_certificate_chain_valid{`+onNode+`}))`).Span(halfWidth)).
		WithPanel(list("When chains end", "A chain ends with its first certificate, which may be the CA.", "dtdurations", timeLeft,
			soonest("source, trust", "kubeauth_certificate_chain_not_after_timestamp_seconds")).Span(halfWidth)).
		WithPanel(list("Tokens", "The 100 that end first.", "dtdurations", timeLeft,
			soonest("source", "kubeauth_token_expiration_timestamp_seconds")).Span(halfWidth)).
		WithPanel(list("Certificate requests", "What the API holds, by signer and state.", "none", sortField{"Requests", true},
			`max by (cluster, signer, state) (kubeauth_certificate_requests{`+inCluster+`})`).Span(halfWidth)).
		WithPanel(list("Can the old CA go?", "What still depends on each CA that shares a bundle, over all chosen nodes. The old one may go at 0, once every node has the new one. For the kind uncounted, check lists the places to look into yourself.", "none", sortField{"Dependents", true},
			`sum by (cluster, subject_cn, key_id, kind) (kubeauth_ca_dependents{`+onNode+`})`).Span(halfWidth)).
		WithPanel(list("Exporters that see one CA", "While others see two. These count nothing: either they lack the new CA, or they have dropped the old one.", "none", sortField{"Exporters", true},
			`topk(100, count by (cluster, node) (kubeauth_build_info{`+onNode+`} unless on (cluster, instance) kubeauth_ca_dependents) and on (cluster) kubeauth_ca_dependents)`).Span(halfWidth))
}
