package main

import (
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/stat"
	"github.com/grafana/grafana-foundation-sdk/go/statetimeline"
	"github.com/grafana/grafana-foundation-sdk/go/table"
)

const (
	tag       = "kube-auth-exporter"
	fullWidth = 24
	halfWidth = 12

	// The matchers of the variables. "All" is .*, which matches an absent label too.
	inCluster   = `cluster=~"$cluster"`
	ofComponent = inCluster + `, component=~"$component"`

	// Grafana gives missing data the base colour, so that is never green.
	neutral = "text"
)

func datasource() common.DataSourceRef {
	return common.DataSourceRef{Type: new("prometheus"), Uid: new("${datasource}")}
}

func newDashboard(name, title string) *dashboard.DashboardBuilder {
	return dashboard.NewDashboardBuilder("Kubernetes auth / "+title).
		Uid("kubeauth-"+name).Tags([]string{tag}).Refresh("1m").Time("now-6h", "now").
		Link(dashboard.NewDashboardLinkBuilder("Kubernetes auth").
			Type(dashboard.DashboardLinkTypeDashboards).Tags([]string{tag}).IncludeVars(true).KeepTime(true)).
		WithVariable(dashboard.NewDatasourceVariableBuilder("datasource").Label("Data source").Type("prometheus")).
		WithVariable(labelVariable("cluster", "kubeauth_build_info"))
}

func labelVariable(label, series string) *dashboard.QueryVariableBuilder {
	return dashboard.NewQueryVariableBuilder(label).Datasource(datasource()).
		Query(dashboard.StringOrMap{String: new("label_values(" + series + ", " + label + ")")}).
		Refresh(dashboard.VariableRefreshOnTimeRangeChanged).Sort(dashboard.VariableSortAlphabeticalAsc).
		Multi(true).IncludeAll(true).AllValue(".*").
		Current(dashboard.VariableOption{
			Text:  dashboard.StringOrArrayOfString{String: new("All")},
			Value: dashboard.StringOrArrayOfString{String: new("$__all")},
		})
}

func query(expr string) *prometheus.DataqueryBuilder {
	return prometheus.NewDataqueryBuilder().RefId("A").Datasource(datasource()).Expr(expr)
}

func from(value float64, color string) dashboard.Threshold {
	return dashboard.Threshold{Value: &value, Color: color}
}

func colors(steps ...dashboard.Threshold) *dashboard.ThresholdsConfigBuilder {
	return dashboard.NewThresholdsConfigBuilder().Mode(dashboard.ThresholdsModeAbsolute).
		Steps(append([]dashboard.Threshold{{Color: neutral}}, steps...))
}

func figure(title, description, unit, expr string, steps ...dashboard.Threshold) *stat.PanelBuilder {
	return stat.NewPanelBuilder().Title(title).Description(description).Datasource(datasource()).
		Span(4).Height(4).Unit(unit).NoValue("No data").Thresholds(colors(steps...)).
		ColorMode(common.BigValueColorModeValue).GraphMode(common.BigValueGraphModeNone).
		ReduceOptions(common.NewReduceDataOptionsBuilder().Calcs([]string{"last"})).
		WithTarget(query(expr).Instant())
}

// orZero makes a count 0 only while some exporter has results.
func orZero(count string) string {
	return count + ` or 0 * count(kubeauth_results{` + inCluster + `})`
}

type organizeOptions struct {
	Exclude struct {
		Time bool `json:"Time"`
	} `json:"excludeByName"`
	Rename struct {
		Value string `json:"Value"`
	} `json:"renameByName"`
}

type sortOptions struct {
	Sort []sortField `json:"sort"`
}

type sortField struct {
	Field string `json:"field"`
	Desc  bool   `json:"desc"`
}

// list is a table of labels and one value, ordered by that value.
func list(title, description, unit string, value sortField, expr string) *table.PanelBuilder {
	var organize organizeOptions
	organize.Exclude.Time, organize.Rename.Value = true, value.Field
	return table.NewPanelBuilder().Title(title).Description(description).Datasource(datasource()).
		Span(fullWidth).Height(9).Filterable(true).Footer(common.NewTableFooterOptionsBuilder().Reducer([]string{})).
		Thresholds(colors()).
		OverrideByName(value.Field, []dashboard.DynamicConfigValue{{Id: "unit", Value: unit}}).
		WithTransformation(dashboard.DataTransformerConfig{Id: "organize", Options: organize}).
		WithTransformation(dashboard.DataTransformerConfig{Id: "sortBy", Options: sortOptions{[]sortField{value}}}).
		WithTarget(query(expr).Instant().Format(prometheus.PromQueryFormatTable))
}

type state struct{ value, text, color string }

func named(states ...state) []dashboard.ValueMapping {
	names := map[string]dashboard.ValueMappingResult{}
	for _, s := range states {
		names[s.value] = dashboard.ValueMappingResult{Text: &s.text, Color: &s.color}
	}
	byValue := dashboard.ValueMap{Type: dashboard.MappingTypeValueToText, Options: names}
	return []dashboard.ValueMapping{{ValueMap: &byValue}}
}

// timeline has a row for each series, which is blank where there is no data.
func timeline(title, description, legend, expr string, states ...state) *statetimeline.PanelBuilder {
	return statetimeline.NewPanelBuilder().Title(title).Description(description).Datasource(datasource()).
		Span(fullWidth).Height(12).Thresholds(colors()).PerPage(200).
		Tooltip(common.NewVizTooltipOptionsBuilder().Mode(common.TooltipDisplayModeSingle).Sort(common.SortOrderNone)).
		ColorScheme(dashboard.NewFieldColorBuilder().Mode(dashboard.FieldColorModeIdFixed).FixedColor(neutral)).
		Mappings(named(states...)).
		WithTarget(query(expr).Range().LegendFormat("{{cluster}} " + legend))
}
