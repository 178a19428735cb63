// Package runbooks holds the runbook of each alert, for the exporter to serve.
package runbooks

import "embed"

// Files has a Markdown file named after each alert.
//
//go:embed *.md
var Files embed.FS
