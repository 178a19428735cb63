package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"strings"
)

// reasonGroup is one const block, titled by its comment.
type reasonGroup struct {
	Title   string
	Reasons []reason
}

type reason struct{ Name, Meaning string }

func parseReasons(source []byte) ([]reasonGroup, error) {
	file, err := parser.ParseFile(token.NewFileSet(), "", source, parser.ParseComments)
	if err != nil {
		return nil, err
	}
	var groups []reasonGroup
	for _, decl := range file.Decls {
		block, ok := decl.(*ast.GenDecl)
		if !ok || block.Tok != token.CONST {
			continue
		}
		group := reasonGroup{Title: strings.TrimSuffix(sentence(block.Doc), ".")}
		for _, spec := range block.Specs {
			r, err := parseReason(spec.(*ast.ValueSpec))
			if err != nil {
				return nil, err
			}
			group.Reasons = append(group.Reasons, r)
		}
		groups = append(groups, group)
	}
	return groups, nil
}

func parseReason(spec *ast.ValueSpec) (reason, error) {
	opening := spec.Names[0].Name + " means that "
	meaning, found := strings.CutPrefix(sentence(spec.Doc), opening)
	if !found {
		return reason{}, fmt.Errorf("expected a comment that starts with %q", opening)
	}
	return reason{
		Name:    strings.Trim(spec.Values[0].(*ast.BasicLit).Value, `"`),
		Meaning: capitalize(meaning),
	}, nil
}

func sentence(comment *ast.CommentGroup) string {
	return strings.Join(strings.Fields(comment.Text()), " ")
}
