package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
)

// schema holds the struct types of the configuration, by name.
type schema map[string]*ast.StructType

func parseSchema(dir string) (schema, error) {
	paths, err := filepath.Glob(filepath.Join(dir, "*.go"))
	if err != nil {
		return nil, err
	}
	types := schema{}
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
		if err != nil {
			return nil, err
		}
		for node := range ast.Preorder(file) {
			if spec, ok := node.(*ast.TypeSpec); ok && !strings.HasSuffix(path, "_test.go") {
				if fields, ok := spec.Type.(*ast.StructType); ok {
					types[spec.Name.Name] = fields
				}
			}
		}
	}
	return types, nil
}

// yamlName is empty for a field that a file cannot set by name.
func yamlName(field *ast.Field) string {
	if field.Tag == nil {
		return ""
	}
	name, _, _ := strings.Cut(reflect.StructTag(strings.Trim(field.Tag.Value, "`")).Get("yaml"), ",")
	return strings.TrimPrefix(name, "-")
}

// subject matches the start of a field's comment, such as "User and Groups are ".
var subject = regexp.MustCompile(`^\w+((, | and )[A-Z]\w*)* ((is|are) )?`)

// Table has a row for each comment of a type's fields. A field with no comment shares the row above.
func (s schema) Table(typeName string) (string, error) {
	var names, meanings []string
	for _, field := range s[typeName].Fields.List {
		name := yamlName(field)
		switch last := len(names) - 1; {
		case name == "":
		case field.Doc != nil:
			names, meanings = append(names, "`"+name+"`"), append(meanings, sentence(field.Doc))
		case last >= 0 && strings.Contains(subject.FindString(meanings[last]), field.Names[0].Name):
			names[last] += ", `" + name + "`"
		default:
			return "", fmt.Errorf("%s.%s has no comment", typeName, field.Names[0].Name)
		}
	}
	table := "| Field | Meaning |\n|---|---|"
	for i, name := range names {
		table += fmt.Sprintf("\n| %s | %s |", name, capitalize(subject.ReplaceAllString(meanings[i], "")))
	}
	return table, nil
}

// checkNamedIn fails if a field is in no code span of page. Small types have no table, so a row must name their fields.
func (s schema) checkNamedIn(page string) error {
	code := strings.Join(regexp.MustCompile("`[^`\n]+`").FindAllString(page, -1), " ")
	for typeName, fields := range s {
		for _, field := range fields.Fields.List {
			if name := yamlName(field); name != "" && !regexp.MustCompile(`\b`+name+`\b`).MatchString(code) {
				return fmt.Errorf("the reference lacks the field %s of %s", name, typeName)
			}
		}
	}
	return nil
}

func capitalize(text string) string {
	return strings.ToUpper(text[:1]) + text[1:]
}
