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

// sameFiles reports whether the files in use are the profile's default ones, which its commands write.
func (d *disk) sameFiles(usual, inUse config.Certificate) bool {
	return d.samePath(usual.File, inUse.File) && d.samePath(usual.Key, inUse.Key) &&
		d.samePath(usual.Kubeconfig, inUse.Kubeconfig)
}

// samePath reports whether two paths name the same file. It compares their directories, since the file may be gone.
func (d *disk) samePath(a, b string) bool {
	if a == b || path.Base(a) != path.Base(b) {
		return a == b
	}
	dirA, errA := d.fs.Stat(path.Dir(a))
	dirB, errB := d.fs.Stat(path.Dir(b))
	return errA == nil && errB == nil && os.SameFile(dirA, dirB)
}

// adaptFixes puts the node's name into fixes, and drops the commands that cannot work on it.
func (n *Node) adaptFixes(components []config.Component, node string, isGuess bool) []config.Component {
	quoted := `"${NODE_NAME:?}"` // This stops the shell if the variable is unset.
	if node != "" {
		quoted = report.Quote(node)
	}
	withName := strings.NewReplacer(report.NodeName, quoted)
	for i := range components {
		component := &components[i]
		component.Certificates = slices.Clone(component.Certificates)
		for j := range component.Certificates {
			c := &component.Certificates[j]
			if c.Commands != nil {
				own := n.usable(*c.Commands)
				text := cmp.Or(c.Fix, component.Fix) + strings.Join(own.Reissue, "")
				if isGuess && node != "" && strings.Contains(text, report.NodeName) {
					own.Caution += "\nThe name " + quoted + " is the host's. " +
						"If the Node has another name, run check again with --node.name."
				}
				c.Commands = replaceIn(own, withName)
			}
			c.Fix = withName.Replace(c.Fix)
		}
		component.Fix = withName.Replace(component.Fix)
	}
	return components
}

// usable returns commands, or only their restart if the host lacks the file that they need.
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
	commands.Renew = replace(commands.Renew)
	commands.Reissue = replace(commands.Reissue)
	commands.Restart = replace(commands.Restart)
	if commands.Batch != nil {
		commands.Batch = new(*commands.Batch)
		commands.Batch.Renew = replace(commands.Batch.Renew)
	}
	return &commands
}

// withoutCommands drops the commands of the certificates that have no fix of their own. It is for a
// component whose fix the user has replaced.
func withoutCommands(certificates []config.Certificate) []config.Certificate {
	certificates = slices.Clone(certificates)
	for i, c := range certificates {
		if c.Fix == "" {
			certificates[i].Commands = nil
		}
	}
	return certificates
}
