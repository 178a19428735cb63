package plan

import "github.com/kube-auth-exporter/kube-auth-exporter/internal/report"

// Cures returns how to mend the credential of c's identity.
func (c Component) Cures() report.Cures {
	for _, own := range c.Certificates {
		if own.Commands != nil && c.Identity != nil && own.File == c.Identity.Certificate && own.Kubeconfig == c.Identity.Kubeconfig {
			return own.Cures(c.Renewal)
		}
	}
	return report.Advised(c.Renewal)
}
