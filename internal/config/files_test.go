package config

import (
	"reflect"
	"testing"
)

func TestJoinAppendsEveryList(t *testing.T) {
	const lists = `
components: [{name: a, required: [{file: /a}]}]
disable: [b]
mustExist: [c]
apiServers: ["192.0.2.1:6443"]
accept: [{component: d}]
secrets: [{namespace: e}]
workloads: {watch: [f], exclude: [g]}
`
	joined, _, err := Join([]File{{"first.yaml", lists}, {"second.yaml", lists}, {"empty.yaml", ""}})
	if err != nil {
		t.Fatal(err)
	}
	for _, settings := range []any{*joined, joined.Workloads} {
		for field, value := range reflect.ValueOf(settings).Fields() {
			if value.Kind() == reflect.Slice && value.Len() != 2 {
				t.Errorf("%s has %d entries, want one from each of two files", field.Name, value.Len())
			}
		}
	}
}
