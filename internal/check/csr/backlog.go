package csr

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// evidenceLife is how long an issued request is kept. A pending one stays for a
// day, and so outlives the proof that it was superseded. But a kubelet in need
// asks again every 15 minutes, so one that is quiet for longer than this has its
// certificate, or is gone.
const evidenceLife = time.Hour

// backlog is the requests of one signer and state that are overdue.
type backlog struct {
	nodes    []string
	requests int
	oldest   request
	// hasJoiner is set if any is no renewal.
	hasJoiner bool
	// quiet counts the nodes left out because they have stopped asking.
	quiet int
}

func (t *tally) backlog(signer string, s state, grace time.Duration) backlog {
	var b backlog
	for who, h := range t.applicants {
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
		if t.now.Sub(h.lastAsked) > evidenceLife && !slices.ContainsFunc(overdue, func(r request) bool { return t.now.Sub(r.since) <= evidenceLife }) {
			b.quiet++
			continue
		}
		b.nodes = append(b.nodes, strings.TrimPrefix(who.subject, rbac.NodeUserPrefix))
		for _, r := range overdue {
			if b.requests++; b.requests == 1 || r.since.Before(b.oldest.since) || r.since.Equal(b.oldest.since) && r.name < b.oldest.name {
				b.oldest = r
			}
			b.hasJoiner = b.hasJoiner || !r.isRenewal
		}
	}
	slices.Sort(b.nodes)
	return b
}

// waiting is the verdict on signer's requests that are pending, or approved.
func (t *tally) waiting(p *plan.Plan, signer string, s state) report.Result {
	step, stuck := "approval", "pending"
	if s == approved {
		step, stuck = "signing", "approved and not issued"
	}
	result := report.Result{Key: report.Key{Check: report.CheckCSR, Component: "kubelet", Target: step + " for " + signer}}
	b := t.backlog(signer, s, p.CSRGracePeriod)
	switch {
	case b.requests == 0 && b.quiet > 0:
		result.Status, result.Reason = report.Skipped, report.ReasonNotVisible
		result.Message = fmt.Sprintf("Nodes with a request that is %s, and none made in the last hour: %d. They have since been served, or are gone.", stuck, b.quiet)
		return result
	case b.requests == 0:
		result.Status, result.Message = report.OK, fmt.Sprintf("No kubelet has waited %s for %s.", p.CSRGracePeriod, step)
		return result
	}

	result.Message = fmt.Sprintf("Requests %s for over %s: %d. The oldest, %.253q, has waited since %s.\nNodes: %s",
		stuck, p.CSRGracePeriod, b.requests, b.oldest.name, report.Minute(b.oldest.since), report.List(b.nodes, strconv.Quote))
	result.Status, result.Impact = report.Failing, "New nodes cannot join, and each node drops out when its certificate expires."
	if signer == kubeletServing {
		result.Status, result.Impact = report.Warning, "Logs, exec and metrics fail on a node that has no current serving certificate."
	}
	result.Reason, result.Faults = report.ReasonPending, report.Faults(report.Stalled{Needs: needs(p, signer, s, b)})
	inspect := report.NewCommand("kubectl", "describe", "csr", "--", b.oldest.name)
	switch {
	case s == approved:
		result.Reason = report.ReasonNotIssued
		result.Fix = report.Advise("See that kube-controller-manager runs and leads, with a CA that has not expired in --cluster-signing-cert-file and --cluster-signing-key-file. A signer that refuses a request says why in it:", inspect)
	case signer == kubeletServing:
		result.Fix = report.Advise("Kubernetes never approves serving requests by itself. Start or repair the cluster's approver, or check each request's names and approve it with `kubectl certificate approve`:", inspect)
	default:
		result.Fix = report.Advise("See that kube-controller-manager, or the cluster's own approver, runs, and that the requester may create certificatesigningrequests/selfnodeclient to renew, or /nodeclient to join:", inspect)
	}
	return result
}

// needs are the permissions without which the backlog would form.
func needs(p *plan.Plan, signer string, s state, b backlog) []report.Need {
	if signer == kubeletServing && s == pending {
		return nil // No built-in controller approves these.
	}
	const requests = "certificatesigningrequests"
	needed := func(component string, r report.Request) bool {
		switch component {
		case "kubelet":
			return s == pending && !b.hasJoiner && r.Resource == requests+"/selfnodeclient"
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
