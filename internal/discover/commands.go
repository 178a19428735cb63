package discover

import (
	"cmp"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// sameFiles reports whether a profile's commands, which write usual, reach the files in use.
func (d *disk) sameFiles(usual, inUse config.Certificate) bool {
	return d.samePlace(usual.File, inUse.File) && d.samePlace(usual.Key, inUse.Key) && d.samePlace(usual.Kubeconfig, inUse.Kubeconfig)
}

// samePlace compares directories, since the file may be gone.
func (d *disk) samePlace(a, b string) bool {
	if a == b || path.Base(a) != path.Base(b) {
		return a == b
	}
	dirA, errA := d.fs.Stat(path.Dir(a))
	dirB, errB := d.fs.Stat(path.Dir(b))
	return errA == nil && errB == nil && os.SameFile(dirA, dirB)
}

// fitFixes names the node in fixes, and drops the commands that cannot work on it.
func (n *Node) fitFixes(components []config.Component, node string, isGuess bool) []config.Component {
	word := `"${NODE_NAME:?}"` // The shell refuses to go on without it.
	if node != "" {
		word = report.Quote(node)
	}
	name := func(text string) string { return strings.ReplaceAll(text, report.NodeName, word) }
	for i := range components {
		component := &components[i]
		component.Certificates = slices.Clone(component.Certificates)
		for j := range component.Certificates {
			c := &component.Certificates[j]
			advice := cmp.Or(c.Fix, component.Fix)
			if c.Fix = name(c.Fix); c.Commands == nil {
				continue
			}
			own := *c.Commands
			if c.Commands = &own; own.Needs != "" {
				if _, err := n.fs.Stat(own.Needs); err != nil {
					own = config.Commands{Restart: own.Restart}
				}
			}
			if isGuess && node != "" && strings.Contains(advice+strings.Join(own.Reissue, ""), report.NodeName) {
				own.Caution += "\nThe name " + word + " is the host's. If the Node has another, run check again with --node.name."
			}
			lists := []*[]string{&own.Renew, &own.Reissue, &own.Restart}
			if own.Batch != nil {
				own.Batch = new(*own.Batch)
				lists = append(lists, &own.Batch.Renew)
			}
			for _, lines := range lists {
				*lines = slices.Clone(*lines)
				for k, line := range *lines {
					(*lines)[k] = name(line)
				}
			}
		}
		component.Fix = name(component.Fix)
	}
	return components
}

// withoutCommands is for a component whose fix the user has replaced.
func withoutCommands(certificates []config.Certificate) []config.Certificate {
	certificates = slices.Clone(certificates)
	for i, c := range certificates {
		if c.Fix == "" {
			certificates[i].Commands = nil
		}
	}
	return certificates
}
