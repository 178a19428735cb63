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

// sameFiles reports whether the files in use are the usual ones, which are those
// that a profile's commands write.
func (d *disk) sameFiles(usual, inUse config.Certificate) bool {
	return d.samePlace(usual.File, inUse.File) && d.samePlace(usual.Key, inUse.Key) && d.samePlace(usual.Kubeconfig, inUse.Kubeconfig)
}

// samePlace reports whether two paths lead to one file. It compares their
// directories, since the file may be gone.
func (d *disk) samePlace(a, b string) bool {
	if a == b || path.Base(a) != path.Base(b) {
		return a == b
	}
	dirA, errA := d.fs.Stat(path.Dir(a))
	dirB, errB := d.fs.Stat(path.Dir(b))
	return errA == nil && errB == nil && os.SameFile(dirA, dirB)
}

// fitFixes puts the node's name into fixes, and drops the commands that cannot work on it.
func (n *Node) fitFixes(components []config.Component, node string, isGuess bool) []config.Component {
	word := `"${NODE_NAME:?}"` // The shell refuses to go on without it.
	if node != "" {
		word = report.Quote(node)
	}
	withName := strings.NewReplacer(report.NodeName, word)
	for i := range components {
		component := &components[i]
		component.Certificates = slices.Clone(component.Certificates)
		for j := range component.Certificates {
			c := &component.Certificates[j]
			if c.Commands != nil {
				own := n.usable(*c.Commands)
				if isGuess && node != "" && strings.Contains(cmp.Or(c.Fix, component.Fix)+strings.Join(own.Reissue, ""), report.NodeName) {
					own.Caution += "\nThe name " + word + " is the host's. If the Node has another, run check again with --node.name."
				}
				c.Commands = replaceIn(own, withName)
			}
			c.Fix = withName.Replace(c.Fix)
		}
		component.Fix = withName.Replace(component.Fix)
	}
	return components
}

// usable returns only the restart if the host lacks the file that commands need.
func (n *Node) usable(commands config.Commands) config.Commands {
	if commands.Needs != "" {
		if _, err := n.fs.Stat(commands.Needs); err != nil {
			return config.Commands{Restart: commands.Restart}
		}
	}
	return commands
}

// replaceIn returns a copy of commands with replacer applied to every line.
func replaceIn(commands config.Commands, replacer *strings.Replacer) *config.Commands {
	replace := func(lines []string) []string {
		lines = slices.Clone(lines)
		for i, line := range lines {
			lines[i] = replacer.Replace(line)
		}
		return lines
	}
	commands.Renew, commands.Reissue, commands.Restart = replace(commands.Renew), replace(commands.Reissue), replace(commands.Restart)
	if commands.Batch != nil {
		commands.Batch = new(*commands.Batch)
		commands.Batch.Renew = replace(commands.Batch.Renew)
	}
	return &commands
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
