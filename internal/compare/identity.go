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

// lostIdentities reports the workloads that would no longer log in, to the API server or to their cloud.
func (f *forecast) lostIdentities() []report.Result {
	var results []report.Result
	for _, w := range f.after.Workloads {
		old := cmp.Or(f.earlier[workloadID(w)], f.movedFrom(w))
		if old == nil || w.Idle || f.after.LacksAccount(w.User()) {
			continue
		}
		none := &kube.Account{}
		was, now := cmp.Or(f.before.Account(old.User()), none), cmp.Or(f.after.Account(w.User()), none)
		if old.HasToken(was) && !w.HasToken(now) && w.UsesAccount() && f.usesAPI(w.User()) {
			results = append(results, f.lostToken(w))
		}
		if losesCloudIdentity(was, now) {
			results = append(results, f.lostCloudIdentity(w.User(), was, report.Failing))
		} else if old.UsesAzure && !w.UsesAzure {
			result := f.identityResult(w.User(), "cloud identity", f.place(workloadID(w)))
			result.Message += fmt.Sprintf("the pods of %s would lose the label %s.", w, kube.AzureLabel)
			result.Impact, result.Fix = noCloudIdentity, report.Advise("Keep the label in the pod template. "+cloudMoved)
			results = append(results, result)
		}
	}
	// An account with no workload in sight may be that of an operator's pods, or of a Job.
	for _, o := range f.Applied.Sorted() {
		user := rbac.AccountUser(o.Namespace, o.Name)
		if was := f.before.Account(user); o.Account != nil && was != nil && f.ranAs[user] == nil &&
			losesCloudIdentity(was, o.Account) {
			results = append(results, f.lostCloudIdentity(user, was, report.Warning))
		}
	}
	return results
}

// wholeIdentity matches a role's ARN, a Google account's address or a client ID in which no part is left empty.
var wholeIdentity = regexp.MustCompile(`^(arn:[\w-]+:iam::\d+:role/.+|[^@]+@[^.].*|[\da-fA-F-]{36})$`)

// losesCloudIdentity also counts a value that a template has left half empty.
func losesCloudIdentity(was, now *kube.Account) bool {
	return was.CloudKey != "" &&
		(now.CloudKey == "" || (wholeIdentity.MatchString(was.CloudIdentity) && !wholeIdentity.MatchString(now.CloudIdentity)))
}

func (f *forecast) movedFrom(w *kube.Workload) *kube.Workload {
	if f.earlier[workloadID(w)] == nil {
		for user, successor := range f.movedTo {
			if successor == w {
				return f.ranAs[user][0]
			}
		}
	}
	return nil
}

// usesAPI reports whether a binding that names user gives it any request that a program makes.
func (f *forecast) usesAPI(user string) bool {
	return slices.ContainsFunc(f.after.Policy.Grants(rbac.Subject{User: user}), rbac.Grant.GivesRequests)
}

// identityResult starts a message with the place of object.
func (f *forecast) identityResult(user, target string, object *manifest.Object) report.Result {
	component := f.nameOf(user)
	if account := accountID(user); component == report.NoComponent {
		component = account.Namespace + "/" + account.Name
	}
	return report.Result{
		Key:    report.Key{Check: report.CheckCredential, Component: component, Target: target},
		Status: report.Failing, Reason: report.ReasonMissing, At: object.At, Message: object.At.String() + ": ",
	}
}

func (f *forecast) lostToken(w *kube.Workload) report.Result {
	object := f.place(accountID(w.User()), workloadID(w))
	if w.NoToken || f.earlier[workloadID(w)] == nil || f.earlier[workloadID(w)].AsksForToken {
		object = f.place(workloadID(w))
	}
	result := f.identityResult(w.User(), "token of "+w.String(), object)
	result.Message += fmt.Sprintf("with automountServiceAccountToken off, %s would get no token, though %s has grants.",
		w, rbac.Subject{User: w.User()})
	result.Impact = "Its new pods cannot log in to the API server."
	result.Fix = report.Advise("Set automountServiceAccountToken to true in the pod template, or mount a projected token. " +
		"If it makes no request, take away its bindings too.")
	// The grants may be for another workload of the account.
	account := f.after.Account(w.User())
	if slices.ContainsFunc(f.users[w.User()], func(other *kube.Workload) bool { return other.HasToken(account) }) {
		result.Status = report.Warning
	}
	return result
}

const (
	noCloudIdentity = "Its new pods are refused by the cloud's APIs, or fall back to their node's identity."
	cloudMoved      = "If it now gets that identity in another way, such as EKS Pod Identity, accept this."
)

func (f *forecast) lostCloudIdentity(user string, was *kube.Account, status report.Status) report.Result {
	ids := []manifest.ID{accountID(user)}
	for _, w := range f.users[user] {
		ids = append(ids, workloadID(w))
	}
	result := f.identityResult(user, "cloud identity", f.place(ids...))
	result.Status, result.Impact = status, noCloudIdentity
	result.Message += fmt.Sprintf("%s would lack a whole annotation %s, which is %q today.",
		f.describe(rbac.Subject{User: user}), was.CloudKey, was.CloudIdentity)
	result.Fix = report.Advise("Keep the annotation on the ServiceAccount. " + cloudMoved)
	return result
}

// lostMappings reports what a change to EKS's aws-auth would take from nodes and administrators.
func (f *forecast) lostMappings(ctx context.Context) []report.Result {
	id := manifest.AWSAuth()
	object := cmp.Or(f.edit.put[id], f.edit.removed[id])
	if object == nil {
		return nil
	}
	var results []report.Result
	replaced, before, after := cmp.Or(f.Replaced.Objects[id], &manifest.Object{}).Data, map[string]string{}, map[string]string{}
	maps.Copy(before, replaced)
	if f.Existing != nil && f.Existing.Objects[id] != nil {
		maps.Copy(before, f.Existing.Objects[id].Data)
	}
	if f.Client != nil {
		switch values, err := f.Client.Values(ctx, identitymap.ConfigMap()); {
		case err == nil, apierrors.IsNotFound(err):
			clear(before)
			for key, value := range values {
				before[key] = string(value)
			}
		case replaced == nil || !apierrors.IsForbidden(err):
			results = append(results, kube.RequestFailed(report.ExporterKey(), err))
		}
	}
	if f.edit.put[id] != nil {
		// An apply leaves alone the keys that no manifest has.
		maps.Copy(after, before)
		maps.DeleteFunc(after, func(key, _ string) bool { _, wasSet := replaced[key]; return wasSet })
		maps.Copy(after, object.Data)
	}
	administrators := slices.Concat(f.before.Policy.Administrators(), f.newAdministrators())
	for _, result := range identitymap.Compare(before, after, administrators) {
		result.At, result.Message = object.At, object.At.String()+": "+result.Message
		results = append(results, result)
	}
	return results
}
