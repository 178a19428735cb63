package discover

import (
	"strconv"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
)

// atCurrentRevision returns a component's certificates with their paths in the
// OpenShift revision that its manifest runs. Directories of other revisions,
// older or not yet rolled out, are not in use.
func (h *machine) atCurrentRevision(p presence) []profile.HostCertificate {
	var dir string
	if pod := h.staticPod(p.Name, p.Revision); pod != nil {
		if revision, err := strconv.ParseUint(pod.labels["revision"], 10, 32); err == nil {
			dir = "-pod-" + strconv.FormatUint(revision, 10) + "/"
		}
	}
	var certificates []profile.HostCertificate
	for _, c := range p.Certificates {
		if isRevised := strings.Contains(c.File, profile.CurrentRevision); dir != "" || !isRevised {
			if isRevised {
				c.Label = c.File // An alert must outlast a roll-out.
			}
			c.File = strings.Replace(c.File, profile.CurrentRevision, dir, 1)
			c.Key = strings.Replace(c.Key, profile.CurrentRevision, dir, 1)
			certificates = append(certificates, c)
		}
	}
	return certificates
}
