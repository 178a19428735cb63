package compare

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/identitymap"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/manifest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// lostIdentities reports the workloads that could no longer log in to the API server or to their cloud.
func (p *prediction) lostIdentities() []report.Result {
	var results []report.Result
	for _, w := range p.after.Workloads {
		old := cmp.Or(p.oldWorkloads[workloadID(w)], p.movedFrom(w))
		if old == nil || w.Idle || p.after.LacksAccount(w.User()) {
			continue
		}
		none := &kube.Account{}
		was, now := cmp.Or(p.before.Account(old.User()), none), cmp.Or(p.after.Account(w.User()), none)
		if old.HasToken(was) && !w.HasToken(now) && w.UsesAccount() && p.usesAPI(w.User()) {
			results = append(results, p.lostToken(w))
		}
		if losesCloudIdentity(was, now) {
			results = append(results, p.lostCloudIdentity(w.User(), was, report.Failing))
		} else if old.UsesAzure && !w.UsesAzure {
			result := p.identityResult(w.User(), "cloud identity", p.locate(workloadID(w)))
			result.Message += fmt.Sprintf("the pods of %s would lose the label %s.", w, kube.AzureLabel)
			result.Impact, result.Fix = noCloudIdentity, report.Advise("Keep the label in the pod template. "+cloudMoved)
			results = append(results, result)
		}
	}
	// An account with no known workload may be used by an operator's pods, or by a Job.
	for _, o := range p.Applied.Sorted() {
		user := rbac.AccountUser(o.Namespace, o.Name)
		if was := p.before.Account(user); o.Account != nil && was != nil && p.oldByUser[user] == nil &&
			losesCloudIdentity(was, o.Account) {
			results = append(results, p.lostCloudIdentity(user, was, report.Warning))
		}
	}
	return results
}

// completeIdentity matches an AWS role ARN, a Google service account or an Azure client ID that has no empty
// part.
var completeIdentity = regexp.MustCompile(`^(arn:[\w-]+:iam::\d+:role/.+|[^@]+@[^.].*|[\da-fA-F-]{36})$`)

// losesCloudIdentity reports whether the annotation is removed, or a template has left part of its value empty.
func losesCloudIdentity(was, now *kube.Account) bool {
	isBroken := completeIdentity.MatchString(was.CloudIdentity) && !completeIdentity.MatchString(now.CloudIdentity)
	return was.CloudKey != "" && (now.CloudKey == "" || isBroken)
}

// movedFrom returns the removed workload that w replaces, or nil.
func (p *prediction) movedFrom(w *kube.Workload) *kube.Workload {
	for user, successor := range p.movedTo {
		if successor == w {
			return p.oldByUser[user][0]
		}
	}
	return nil
}

// usesAPI reports whether a binding that names user gives it any request that a program makes.
func (p *prediction) usesAPI(user string) bool {
	return slices.ContainsFunc(p.after.Policy.Grants(rbac.Subject{User: user}), rbac.Grant.GivesRequests)
}

// identityResult returns a failing result whose message, so far, is the position of object.
func (p *prediction) identityResult(user, target string, object *manifest.Object) report.Result {
	component := p.nameOf(user)
	if account := accountID(user); component == report.NoComponent {
		component = account.Namespace + "/" + account.Name
	}
	return report.Result{
		Key:    keyOf(report.CheckCredential, component, target),
		Status: report.Failing, Reason: report.ReasonMissing, At: object.At, Message: object.At.String() + ": ",
	}
}

func (p *prediction) lostToken(w *kube.Workload) report.Result {
	object := p.locate(accountID(w.User()), workloadID(w))
	if w.NoToken || p.oldWorkloads[workloadID(w)] == nil || p.oldWorkloads[workloadID(w)].AsksForToken {
		object = p.locate(workloadID(w))
	}
	result := p.identityResult(w.User(), "token of "+w.String(), object)
	result.Message += fmt.Sprintf("with automountServiceAccountToken off, %s would get no token, though %s has grants.",
		w, rbac.Subject{User: w.User()})
	result.Impact = "Its new pods cannot log in to the API server."
	result.Fix = report.Advise("Set automountServiceAccountToken to true in the pod template, " +
		"or mount a projected token. If it makes no request, remove its bindings too.")
	// The grants may be for another workload of the account.
	account := p.after.Account(w.User())
	if slices.ContainsFunc(p.newByUser[w.User()], func(other *kube.Workload) bool { return other.HasToken(account) }) {
		result.Status = report.Warning
	}
	return result
}

const (
	noCloudIdentity = "Its new pods are refused by the cloud's APIs, or fall back to their node's identity."
	cloudMoved      = "If it now gets that identity in another way, such as EKS Pod Identity, accept this."
)

func (p *prediction) lostCloudIdentity(user string, was *kube.Account, status report.Status) report.Result {
	ids := []manifest.ID{accountID(user)}
	for _, w := range p.newByUser[user] {
		ids = append(ids, workloadID(w))
	}
	result := p.identityResult(user, "cloud identity", p.locate(ids...))
	result.Status, result.Impact = status, noCloudIdentity
	result.Message += fmt.Sprintf("%s would lack a complete annotation %s, which is %q today.",
		p.describe(rbac.Subject{User: user}), was.CloudKey, was.CloudIdentity)
	result.Fix = report.Advise("Keep the annotation on the ServiceAccount. " + cloudMoved)
	return result
}

// lostMappings reports what a change to EKS's aws-auth would take from nodes and administrators.
func (p *prediction) lostMappings(ctx context.Context) []report.Result {
	id := manifest.AWSAuth()
	object := cmp.Or(p.edit.put[id], p.edit.removed[id])
	if object == nil {
		return nil
	}
	var results []report.Result
	replaced := cmp.Or(p.Replaced.Objects[id], &manifest.Object{}).Data
	before, after := map[string]string{}, map[string]string{}
	maps.Copy(before, replaced)
	if p.Existing != nil && p.Existing.Objects[id] != nil {
		maps.Copy(before, p.Existing.Objects[id].Data)
	}
	if p.Client != nil {
		switch values, err := p.Client.Values(ctx, identitymap.ConfigMap()); {
		case err == nil, apierrors.IsNotFound(err):
			clear(before)
			for key, value := range values {
				before[key] = string(value)
			}
		case replaced == nil || !apierrors.IsForbidden(err):
			results = append(results, kube.RequestFailed(report.ExporterKey(), err))
		}
	}
	if p.edit.put[id] != nil {
		// An apply leaves alone the keys that no manifest has.
		maps.Copy(after, before)
		maps.DeleteFunc(after, func(key, _ string) bool { _, wasSet := replaced[key]; return wasSet })
		maps.Copy(after, object.Data)
	}
	administrators := slices.Concat(p.before.Policy.Administrators(), p.newAdministrators())
	for _, result := range identitymap.Compare(before, after, administrators) {
		result.At, result.Message = object.At, object.At.String()+": "+result.Message
		results = append(results, result)
	}
	return results
}
