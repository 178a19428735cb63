package report

import (
	"go/ast"
	"go/parser"
	"go/token"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestReasonsListsEveryConstant(t *testing.T) {
	file, err := parser.ParseFile(token.NewFileSet(), "reason.go", nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	var declared []Reason
	for node := range ast.Preorder(file) {
		if spec, ok := node.(*ast.ValueSpec); ok {
			declared = append(declared, Reason(strings.Trim(spec.Values[0].(*ast.BasicLit).Value, `"`)))
		}
	}
	if diff := cmp.Diff(declared, Reasons()); diff != "" {
		t.Errorf("Reasons() (-declared +listed):\n%s", diff)
	}
}
