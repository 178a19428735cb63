package main

import (
	"fmt"

	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/table"
)

const (
	day = 24 * 60 * 60

	// unlabelled stands in for an absent cluster label. In a link, it chooses every cluster.
	unlabelled = "All"

	exporters = `kubeauth_build_info{` + inCluster + `}`
	replicas  = `kubeauth_cluster_scope{` + inCluster + `}`
	// oldReplicas are of a release without kubeauth_cluster_scope, where only agents have a node label.
	oldReplicas = `kubeauth_build_info{` + inCluster + `, node=""}`

	pastReplicas = `last_over_time(` + replicas + `[7d])`
	reporting    = `group by (cluster) (` + replicas +
		` or (` + oldReplicas + ` unless on (cluster) ` + pastReplicas + `))`
	// known reads no agent's past, which would be a week of every node in the fleet.
	known = `group by (cluster) (` + pastReplicas + ` or last_over_time(` + oldReplicas + `[7d]) or ` + exporters + `)`
	stale = `group by (cluster) (kubeauth_problem{` + inCluster + `, component="exporter", reason="stale"}` +
		` or time() - kubeauth_check_last_run_timestamp_seconds{` + inCluster + `} > 600)`

	exporterState = `2 * (` + known + ` unless ` + reporting + `) or ` + stale + ` or 0 * ` + reporting

	nextExpiry = `min by (cluster) (kubeauth_certificate_not_after_timestamp_seconds{` + inCluster + `}` +
		` unless on (cluster, job, instance, component, source, index)` +
		` (kubeauth_lifetime_info{` + inCluster + `, automatic="true"}` +
		` or kubeauth_lifetime_info{` + inCluster + `, status="skipped"})) - time()`

	// versions has one series for a cluster: its label is a replica's version, and its value how many versions run.
	versions = `topk by (cluster) (1, group by (cluster, version) (` +
		exporters + ` and on (cluster, instance) ` + replicas + ` or on (cluster) ` + oldReplicas + `))` +
		` * on (cluster) group_left count by (cluster) (group by (cluster, version) (` + exporters + `))`
)

// column is one query of the fleet's table.
type column struct {
	title, expr string
	style       []dashboard.DynamicConfigValue
}

func fleetColumns() []column {
	// What a cluster's agents still say would understate its problems.
	ifReporting := func(expr string) string { return `(` + expr + `) and on (cluster) ` + reporting }
	problems := func(title, status, color string) column {
		return column{title, ifReporting(`count by (cluster) (group by (cluster, check, component, target) (` +
			`kubeauth_problem{` + inCluster + `, status="` + status + `"}))` +
			` or 0 * group by (cluster) (kubeauth_results{` + inCluster + `})`), colored(from(1, color))}
	}
	states := named(state{"0", "Reporting", "green"}, state{"1", "Stale", "orange"}, state{"2", "Missing", "red"})
	timeLeft := append(colored(from(-36500*day, "red"), from(7*day, "orange"), from(30*day, neutral)),
		dashboard.DynamicConfigValue{Id: "unit", Value: "dtdurations"})
	return []column{
		{"Exporter", exporterState, append(colored(), dashboard.DynamicConfigValue{Id: "mappings", Value: states})},
		problems("Failing", "failing", "red"),
		problems("Warning", "warning", "orange"),
		problems("Unknown", "unknown", "purple"),
		{"Next expiry", ifReporting(nextExpiry), timeLeft},
		{"Versions", ifReporting(versions), colored(from(2, "orange"))},
	}
}

type columnOptions struct {
	Exclude map[string]bool   `json:"excludeByName"`
	Index   map[string]int    `json:"indexByName"`
	Rename  map[string]string `json:"renameByName"`
}

func fleet() *dashboard.DashboardBuilder {
	panel := table.NewPanelBuilder().Title("Clusters").Datasource(datasource()).
		Description("A cluster is missing when no replica of its Deployment reports, and is remembered for 7 days. " +
			"The next expiry leaves out certificates that renew themselves or get no verdict.").
		Span(fullWidth).Height(24).Filterable(true).Footer(common.NewTableFooterOptionsBuilder().Reducer([]string{})).
		Thresholds(colors())
	columns := fleetColumns()
	organize := columnOptions{
		Exclude: map[string]bool{"Time": true},
		Index:   map[string]int{"cluster": 0, "version": len(columns) + 1},
		// Grafana leaves the query's letter out when only one query has an answer.
		Rename: map[string]string{"cluster": "Cluster", "version": "Version", "Value": columns[0].title},
	}
	for i, c := range columns {
		id := string(rune('A' + i))
		organize.Index["Value #"+id], organize.Rename["Value #"+id] = i+1, c.title
		// Rows are merged by the columns that they share, so each needs a cluster.
		expr := fmt.Sprintf(`label_replace(%s, "cluster", %q, "cluster", "")`, c.expr, unlabelled)
		panel.WithTarget(query(expr).RefId(id).Instant().Format(prometheus.PromQueryFormatTable)).
			OverrideByName(c.title, c.style)
	}
	panel.OverrideByName("Cluster", []dashboard.DynamicConfigValue{
		{Id: "mappings", Value: named(state{unlabelled, "(no cluster label)", neutral})},
		{Id: "links", Value: []dataLink{
			linkTo("overview", "Overview"),
			linkTo("permissions", "Permissions"),
			linkTo("certificates", "Certificates and nodes"),
		}},
	})
	panel.WithTransformation(dashboard.DataTransformerConfig{Id: "merge", Options: struct{}{}}).
		WithTransformation(dashboard.DataTransformerConfig{Id: "organize", Options: organize})
	// sortBy takes one field, and keeps the order of equal rows.
	for _, field := range []string{"Failing", "Exporter"} {
		worstFirst := sortOptions{[]sortField{{field, true}}}
		panel.WithTransformation(dashboard.DataTransformerConfig{Id: "sortBy", Options: worstFirst})
	}
	return newDashboard("fleet", "Fleet").WithPanel(panel)
}

type dataLink struct {
	Title string `json:"title"`
	URL   string `json:"url"`
}

func linkTo(name, title string) dataLink {
	const choices = "?var-cluster=${__value.raw:percentencode}&${datasource:queryparam}&${__url_time_range}"
	return dataLink{title, "/d/kubeauth-" + name + choices}
}

// colored gives a column's text the colour of its thresholds or mappings.
func colored(steps ...dashboard.Threshold) []dashboard.DynamicConfigValue {
	return []dashboard.DynamicConfigValue{
		{Id: "custom.cellOptions", Value: common.NewTableColorTextCellOptions()},
		{Id: "thresholds", Value: dashboard.ThresholdsConfig{
			Mode:  dashboard.ThresholdsModeAbsolute,
			Steps: append([]dashboard.Threshold{{Color: neutral}}, steps...),
		}},
	}
}
