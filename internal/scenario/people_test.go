package scenario

import (
	"strings"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	oldAdmins  = "group oidc:platform-admins"
	newAdmins  = "group platform-admins"
	kubeadmWay = "binding kubeadm:cluster-admins"
	adminsLost = " " + oldAdmins + ": ClusterRoleBinding admins"
)

func admins(subjects ...string) string { return bind("admins", "cluster-admin", subjects...) }

func account(path string, meta ...string) string {
	_, own := metadata(path, meta...)
	return "{apiVersion: v1, kind: ServiceAccount, " + own + "}"
}

// serving returns a cluster with these objects, which the exporter has seen.
func serving(t *testing.T, config string, objects ...string) *fixture {
	f := newFixture(t, configure(t, config))
	f.apply(objects...)
	f.serve().require()
	return f
}

func TestAGroupOfAdministratorsLosesItsGrant(t *testing.T) {
	f := serving(t, "", admins(oldAdmins, "group dba", "user alice"))
	f.remove("binding admins")
	f.replacePod() // It happens while the exporter is away.
	roots := f.serve().require("warning group dba: ClusterRoleBinding admins", "warning user alice: ClusterRoleBinding admins")
	requireAdviceOnly(t, roots[1], "removing a person is routine")
	f.paste(roots[0].Fix)
	f.requireAllows(true, oldAdmins, "delete nodes")
	f.requireAllows(true, "group dba", "delete nodes")
	f.requireAllows(false, "user alice", "delete nodes")

	quiet := f.pass(25 * time.Hour)
	quiet.require()
	if key := (report.Key{Check: report.CheckPermission, Component: "user alice", Target: "past losses"}); report.ByKey(quiet.Results)[key].Status != report.Skipped {
		t.Errorf("the loss is not on record:\n%s", quiet)
	}
}

func TestAnotherGroupsArrivalExcusesNoLoss(t *testing.T) {
	f := serving(t, "", admins(oldAdmins))
	f.apply(bind("sre", "cluster-admin", "group sre"))
	f.pass(time.Hour)
	f.remove("binding admins")
	f.pass(time.Hour).require("warning" + adminsLost)
}

func TestALockoutIsFailingUntilThereIsAWayIn(t *testing.T) {
	f := serving(t, "", admins(oldAdmins), bind("alice", "cluster-admin", "user alice"))
	f.remove("binding alice")
	f.serve()
	f.pass(48 * time.Hour).require()
	f.remove(kubeadmWay)
	f.serve().require("warning group kubeadm:cluster-admins: ClusterRoleBinding kubeadm:cluster-admins")
	f.pass(25 * time.Hour).require()

	f.remove("binding admins")
	requireSays(t, f.serve().require("failing" + adminsLost)[0].Fix.Prose(), "system:masters")
	f.replacePod()
	f.pass(100 * time.Hour).require("failing" + adminsLost)
	f.apply(bind("sre", "cluster-admin", "group sre"))
	f.serve().require()
}

func TestAGrantThatWasLentLocksNoOneOut(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	f.remove(kubeadmWay)
	f.serve().require()
	f.apply(admins("user on-call"))
	f.pass(time.Minute).require()
	f.remove("binding admins")
	f.pass(time.Hour).require("warning user on-call: ClusterRoleBinding admins")
}

func TestTheLastAdministratorAfterAHandover(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	f.remove(kubeadmWay)
	for _, step := range []string{admins("user alice"), admins("user alice", "user bob"), admins("user bob")} {
		f.apply(step)
		f.serve()
		f.pass(120 * time.Hour).require()
	}
	f.remove("binding admins")
	f.serve().require("failing user bob: ClusterRoleBinding admins")
}

func TestAnotherOrganizationIsNoSuccessor(t *testing.T) {
	f := serving(t, "", admins("group org-a:admins"), bind("b", "cluster-admin", "group org-b:admins"))
	f.remove("binding admins")
	f.serve().require("warning group org-a:admins: ClusterRoleBinding admins")
}

func TestNoCommandMakesATenantAnAdministrator(t *testing.T) {
	for _, path := range []string{"team/ci", "kube-system/default"} {
		f := serving(t, "", account(path), admins(path))
		f.remove("binding admins")
		requireAdviceOnly(t, f.serve().require("warning " + path + ": ClusterRoleBinding admins")[0], "whoever can start a pod")
	}
}

func TestAPipelinesAccountIsDeleted(t *testing.T) {
	const ci = "kube-system/ci"
	f := serving(t, "", account(ci), admins(ci))
	f.remove("account " + ci)
	f.serve()
	f.pass(time.Hour).require("warning kube-system/ci: serviceaccount/kube-system/ci")
	f.remove("binding admins")
	f.serve().require()

	f = serving(t, "components: [{name: ci, identity: {serviceAccount: kube-system/ci}}]", account(ci), bind("ci", "view", ci))
	f.remove("account " + ci)
	f.serve()
	f.pass(100 * time.Hour).require("failing ci: serviceaccount/kube-system/ci")
}

func TestADeclaredSubjectIsFailingAndGetsItsGrantBack(t *testing.T) {
	f := serving(t, `components: [{name: break-glass, identity: {user: alice}}]`, admins("user alice", "user bob"))
	f.apply(admins("user bob"))
	f.serve()
	f.paste(f.pass(100 * time.Hour).require("failing break-glass: ClusterRoleBinding admins")[0].Fix)
	f.serve().require()
}

func TestRoutineChangesAmongPeopleAreSilent(t *testing.T) {
	const forbids = `components: [{name: devs, identity: {groups: [devs]},
  rules: [{apiGroups: [""], resources: [namespaces], verbs: [delete], expect: denied}]}]`
	for name, steps := range map[string][]string{
		"a prefix changes":    {admins(oldAdmins, newAdmins), admins(newAdmins)},
		"a group is renamed":  {admins(oldAdmins), admins(oldAdmins, "group sre"), admins("group sre")},
		"a viewer leaves":     {bind("viewers", "view", "user alice", "user bob"), bind("viewers", "view", "user bob")},
		"everyone was admin":  {admins("group system:authenticated"), admins()},
		"a forbidden grant":   {admins("group devs"), admins()},
		"another binding":     {admins(oldAdmins), all(admins(), bind("other", "cluster-admin", oldAdmins))},
		"system:masters":      {admins("group system:masters"), admins()},
		"a role loses a rule": {all(role("r", "create clusterrolebindings.rbac.authorization.k8s.io", "get pods"), bind("b", "r", oldAdmins)), role("r", "create clusterrolebindings.rbac.authorization.k8s.io")},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, configure(t, forbids))
			for _, step := range steps {
				f.apply(step)
				f.pass(time.Hour)
			}
			f.serve().require()
		})
	}
}

func TestAnAccountThatIsUsedFromOutside(t *testing.T) {
	const manager, lost = "kube-system/argocd-manager", "warning kube-system/argocd-manager: ClusterRoleBinding manager"
	installed := []string{account(manager), role("manager", "list pods", "list services"), bind("manager", "manager", manager)}
	f := serving(t, "", installed...)
	f.apply(role("manager", "list pods"))
	f.serve().require()
	f.apply(installed...)
	f.serve()
	f.remove("binding manager")
	f.serve().require(lost)
	f.replacePod()
	f.paste(f.pass(100 * time.Hour).require(lost)[0].Fix)
	f.requireAllows(true, manager, "list pods", "list services")
	f.serve().require()

	// It is still held to its grant when it is made again, and no longer once it is gone.
	f.remove("binding manager", "account "+manager)
	f.serve().require()
	f.apply(account(manager))
	f.pass(time.Minute).require(lost)
	f.remove("account " + manager)
	f.serve().require()

	for name, objects := range map[string]string{
		"a hook":     all(account("kube-system/job", "annotations: {helm.sh/hook: pre-upgrade}"), bind("b", "view", "kube-system/job")),
		"a tenant's": all(account("team/ci"), bind("team/b", "edit", "team/ci")),
	} {
		t.Run(name, func(t *testing.T) {
			f := serving(t, "", objects)
			f.remove("binding b", "binding team/b")
			f.serve().require()
		})
	}
}

func TestPreflightStopsALockout(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	const stopped = "failing rbac: ClusterRoleBinding admins"
	root := f.offline("", admins(newAdmins), admins(oldAdmins)).require(stopped)[0]
	requireSays(t, root.Message+root.Fix.Prose(), "deny "+oldAdmins, "keep among the subjects: "+oldAdmins, "bind both first")
	f.offline("", admins("user alice"), admins("user oidc:alice")).require(stopped)
	f.offline("", admins("group sre"), admins("group sre", "group dba")).require("warning rbac: ClusterRoleBinding admins")

	f.offline("", admins("user carol"), admins("group dba")).require("warning rbac: ClusterRoleBinding admins")

	f.offline("", admins(oldAdmins, newAdmins), admins(oldAdmins)).require()
	f.offline("", admins(newAdmins), admins(oldAdmins, newAdmins)).require()
	f.offline("", admins("user bob", "user carol"), admins("user alice", "user bob")).require()
	f.offline("", bind("v", "view", "group b"), bind("v", "view", "group a")).require()

	declared := newFixture(t, configure(t, `components: [{name: break-glass, identity: {user: alice}}]`))
	declared.offline("", admins("user bob"), admins("user alice", "user bob")).require("failing break-glass: ClusterRoleBinding admins")
}

func TestPreflightStopsALostIdentity(t *testing.T) {
	f, plain := newFixture(t, configure(t, "")), chart("ops", "op:1", "list pods")
	withAccount := func(fields string) string {
		return all(append(plain, strings.TrimSuffix(account("ops/op"), "}")+fields+"}")...)
	}
	for _, key := range []string{"eks.amazonaws.com/role-arn", "iam.gke.io/gcp-service-account", "azure.workload.identity/client-id"} {
		old := all(append(plain, account("ops/op", "annotations: {"+key+": x}"))...)
		requireSays(t, f.offline("", all(plain...), old).require("failing ops/op: cloud identity")[0].Message, key)
		f.offline("", strings.Replace(old, ": x", ": y1", 1), old).require()
		f.offline("", old, all(plain...)).require()
	}
	withRole := func(id string) string {
		return all(append(plain, account("ops/op", "annotations: {eks.amazonaws.com/role-arn: 'arn:aws:iam::"+id+":role/op'}"))...)
	}
	f.offline("", withRole(""), withRole("123456789012")).require("failing ops/op: cloud identity")
	labelled := strings.Replace(all(plain...), "template: {", "template: {metadata: {labels: {azure.workload.identity/use: 'true'}}, ", 1)
	f.offline("", all(plain...), labelled).require("failing ops/op: cloud identity")

	const noToken, off = "failing ops/op: token of Deployment ops/op", "automountServiceAccountToken: false"
	inPod := func(manifests, fields string) string {
		return strings.Replace(manifests, "serviceAccountName:", fields+", serviceAccountName:", 1)
	}
	f.offline("", withAccount(", "+off), all(plain...)).require(noToken)
	f.offline("", inPod(all(plain...), off), all(plain...)).require(noToken)
	f.offline("", inPod(withAccount(", "+off), "automountServiceAccountToken: true"), all(plain...)).require()
	const projected = off + ", volumes: [{name: t, projected: {sources: [{serviceAccountToken: {path: token}}]}}]"
	f.offline("", inPod(all(plain...), projected), all(plain...)).require()
	f.offline("", inPod(all(plain...), strings.Replace(projected, "path:", "audience: vault, path:", 1)), all(plain...)).require(noToken)
	f.offline("", inPod(plain[0], off), plain[0]).require() // It has no grant.

	// What another tool has set stays through an apply.
	f.apply(append(plain, account("ops/op", "annotations: {eks.amazonaws.com/role-arn: x}"))...)
	f.offline("", all(plain...), all(plain...)).require()
}

func TestPreflightReadsAWSAuth(t *testing.T) {
	const (
		nodes = "- {rolearn: 'arn:nodes', username: 'system:node:{{EC2PrivateDNSName}}', groups: [system:bootstrappers, system:nodes]}\\n"
		sso   = "- {rolearn: 'arn:sso', username: admin, groups: [system:masters]}\\n"
		sre   = "- {rolearn: 'arn:sre', username: sre, groups: [sre]}\\n"
		devs  = "- {rolearn: 'arn:devs', username: dev, groups: [devs]}\\n"
		alice = "- {userarn: 'arn:alice', username: alice, groups: [system:masters]}\\n"
	)
	mapped := func(roles, users string) string {
		return `{apiVersion: v1, kind: ConfigMap, metadata: {name: aws-auth, namespace: kube-system}, data: {mapRoles: "` + roles + `", mapUsers: "` + users + `"}}`
	}
	f, old := newFixture(t, configure(t, "")), mapped(nodes+sso+sre+devs, alice)
	f.apply(admins("group sre"))
	requireSays(t, f.offline("", mapped(sso+sre, alice), old).require("failing aws-auth: nodes")[0].Message, "new.yaml:1", "arn:nodes")
	f.offline("", strings.Replace(old, "{{EC2PrivateDNSName}}", "", 1), old).require("failing aws-auth: nodes")
	f.offline("", all(strings.Replace(old, "system:masters", "ops", 1), bind("ops", "cluster-admin", "group ops")), old).require()
	f.offline("", mapped(nodes+sso, alice), old).require("warning aws-auth: administrators")
	f.offline("", mapped(nodes, ""), old).require("failing aws-auth: administrators")
	f.offline("", mapped(nodes+"  "+sso+sre, alice), old).require("failing aws-auth: mapRoles")
	f.offline("", mapped(nodes+sso+sre, "userarn: a"), old).require("failing aws-auth: mapUsers")
	f.offline("", account("a/b"), old).require("failing aws-auth: nodes", "failing aws-auth: administrators")
	f.offline("", mapped(sre+strings.Replace(sso, "arn:sso", "arn:SSO", 1)+nodes, ""), old).require()
}
