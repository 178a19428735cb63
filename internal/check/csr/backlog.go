package csr

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// issuedRetention is how long Kubernetes keeps an issued request. It keeps a pending request for a day, so
// that request outlives the issued one that superseded it. But a kubelet that needs a certificate asks again
// every 15 minutes, so a kubelet that has not asked for this long has its certificate, or is gone.
const issuedRetention = time.Hour

// backlog describes the overdue requests of one signer in one state.
type backlog struct {
	nodes    []string
	requests int
	oldest   request
	// hasNewNode is set if any request is not a renewal.
	hasNewNode bool
	// stopped counts the nodes that are left out because they have stopped asking.
	stopped int
}

func (t *tally) backlog(signer string, s state, grace time.Duration) backlog {
	var b backlog
	for who, h := range t.requesters {
		if who.signer != signer {
			continue
		}
		overdue := slices.DeleteFunc(slices.Clone(h.unmet), func(r request) bool {
			return r.state != s || !r.created.After(h.lastIssued) || t.now.Sub(r.since) < grace
		})
		if len(overdue) == 0 {
			continue
		}
		// A request that is approved late has only then begun to wait for its signer.
		isRecent := func(r request) bool { return t.now.Sub(r.since) <= issuedRetention }
		if t.now.Sub(h.lastAsked) > issuedRetention && !slices.ContainsFunc(overdue, isRecent) {
			b.stopped++
			continue
		}
		b.nodes = append(b.nodes, strings.TrimPrefix(who.subject, rbac.NodeUserPrefix))
		for _, r := range overdue {
			b.requests++
			if b.requests == 1 || cmp.Or(r.since.Compare(b.oldest.since), cmp.Compare(r.name, b.oldest.name)) < 0 {
				b.oldest = r
			}
			b.hasNewNode = b.hasNewNode || !r.isRenewal
		}
	}
	slices.Sort(b.nodes)
	return b
}

// judgeBacklog returns the result for the requests to signer that are in state s, which is pending or approved.
func (t *tally) judgeBacklog(p *plan.Plan, signer string, s state) report.Result {
	step, stuck := "approval", "pending"
	if s == approved {
		step, stuck = "signing", "approved and not issued"
	}
	result := report.Result{Key: keyOf("kubelet", step+" for "+signer)}
	b := t.backlog(signer, s, p.CSRGracePeriod)
	switch {
	case b.requests == 0 && b.stopped > 0:
		result.Status, result.Reason = report.Skipped, report.ReasonNotVisible
		result.Message = fmt.Sprintf("Nodes with a request that is %s, and none made in the last hour: %d. "+
			"They have since got a certificate, or are gone.", stuck, b.stopped)
		return result
	case b.requests == 0:
		result.Status, result.Message = report.OK, fmt.Sprintf("No kubelet has waited %s for %s.", p.CSRGracePeriod, step)
		return result
	}

	result.Message = fmt.Sprintf("Requests %s for over %s: %d. The oldest, %.253q, has waited since %s.\nNodes: %s",
		stuck, p.CSRGracePeriod, b.requests, b.oldest.name, report.Minute(b.oldest.since),
		report.List(b.nodes, strconv.Quote))
	result.Status = report.Failing
	result.Impact = "New nodes cannot join, and each node drops out when its certificate expires."
	if signer == kubeletServing {
		result.Status = report.Warning
		result.Impact = "Logs, exec and metrics fail on a node that has no current serving certificate."
	}
	result.Reason, result.Faults = report.ReasonPending, report.Faults(report.Stalled{Needs: needs(p, signer, s, b)})
	inspect := report.NewCommand("kubectl", "describe", "csr", "--", b.oldest.name)
	switch {
	case s == approved:
		result.Reason = report.ReasonNotIssued
		result.Fix = report.Advise("Check that kube-controller-manager runs and is the leader, with a CA that has "+
			"not expired in --cluster-signing-cert-file and --cluster-signing-key-file. "+
			"A signer that refuses a request gives the reason in the request's status:", inspect)
	case signer == kubeletServing:
		result.Fix = report.Advise("Kubernetes never approves serving requests by itself. "+
			"Start or repair the cluster's approver, "+
			"or check each request's names and approve it with `kubectl certificate approve`:", inspect)
	default:
		result.Fix = report.Advise("Check that kube-controller-manager, or the cluster's own approver, runs, "+
			"and that the requester may create certificatesigningrequests/selfnodeclient to renew, "+
			"or /nodeclient to join:", inspect)
	}
	return result
}

// needs returns the permissions whose loss would cause the backlog.
func needs(p *plan.Plan, signer string, s state, b backlog) []report.Need {
	if signer == kubeletServing && s == pending {
		return nil // No built-in controller approves these.
	}
	const requests = "certificatesigningrequests"
	needed := func(component string, r report.Request) bool {
		switch component {
		case "kubelet":
			return s == pending && !b.hasNewNode && r.Resource == requests+"/selfnodeclient"
		case "kube-controller-manager":
			return r.Resource == requests || r.Resource == "leases" && r.Name == component
		case "certificate-controller":
			if s == approved {
				return r.Resource == requests+"/status" || r.Verb == "sign" && r.Name == signer
			}
			return r.Resource == requests+"/approval" || r.Resource == "subjectaccessreviews" || r.Verb == "approve"
		default:
			return false
		}
	}
	var all []report.Need
	for _, component := range p.Components {
		for _, permission := range component.Permissions {
			if !permission.Forbidden && needed(component.Name, permission.Request) {
				all = append(all, report.Need{Component: component.Name, Request: permission.Request})
			}
		}
	}
	return all
}
