package main

import (
	"encoding/json"
	"os"
	"reflect"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
)

// keys is a JSON schema that knows only which keys there are. The exporter judges their values.
type keys struct {
	AdditionalProperties *bool            `json:"additionalProperties,omitempty"`
	Items                *keys            `json:"items,omitempty"`
	Properties           map[string]*keys `json:"properties,omitempty"`
}

func keysOf(t reflect.Type) *keys {
	schema := &keys{}
	switch t.Kind() {
	case reflect.Pointer:
		return keysOf(t.Elem())
	case reflect.Slice:
		if items := keysOf(t.Elem()); items.Properties != nil {
			schema.Items = items
		}
	case reflect.Struct:
		for _, field := range reflect.VisibleFields(t) {
			if name := field.Tag.Get("yaml"); !slices.Contains([]string{"", "-", ",inline"}, name) {
				if schema.Properties == nil {
					schema.AdditionalProperties, schema.Properties = new(false), map[string]*keys{}
				}
				schema.Properties[name] = keysOf(field.Type)
			}
		}
	default:
	}
	return schema
}

// withConfigSchema returns the chart's schema, with the definition config made anew.
func withConfigSchema(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var schema, definitions map[string]json.RawMessage
	if err := json.Unmarshal(data, &schema); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(schema["definitions"], &definitions); err != nil {
		return nil, err
	}
	if definitions["config"], err = json.Marshal(keysOf(reflect.TypeFor[config.Config]())); err != nil {
		return nil, err
	}
	if schema["definitions"], err = json.Marshal(definitions); err != nil {
		return nil, err
	}
	data, err = json.MarshalIndent(schema, "", "  ")
	return append(data, '\n'), err
}
