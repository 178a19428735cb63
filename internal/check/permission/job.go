package permission

import (
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/review"
)

// job is the review of one component.
type job struct {
	component plan.Component
	// nodes is empty unless the component's user or requests name a node.
	nodes  []string
	method report.Method
	// obstacle is why the method that was asked for cannot be used.
	obstacle error
	// answers are in the order of questions.
	answers []review.Answer
}

func newJob(component plan.Component, nodes []string) *job {
	j := &job{component: component}
	if slices.ContainsFunc(component.Permissions, j.namesNode) {
		j.nodes = nodes
	}
	return j
}

func (j *job) userNamesNode() bool {
	return strings.Contains(j.component.Identity.User, report.NodeName)
}

func (j *job) namesNode(permission plan.Permission) bool {
	return j.userNamesNode() || permission.Request.NamesNode()
}

// nodesFor returns the names to try a permission on: one empty name if it needs none.
func (j *job) nodesFor(permission plan.Permission) []string {
	if j.namesNode(permission) {
		return j.nodes
	}
	return []string{""}
}

func (j *job) subjectOn(node string) rbac.Subject {
	return rbac.Subject{User: j.component.Identity.UserOn(node), Groups: j.component.Identity.Groups}
}

// subjects returns everyone whom the component is reviewed as.
func (j *job) subjects() []rbac.Subject {
	if !j.userNamesNode() {
		return []rbac.Subject{j.subjectOn("")}
	}
	var subjects []rbac.Subject
	for _, node := range j.nodes {
		subjects = append(subjects, j.subjectOn(node))
	}
	return subjects
}

func (j *job) grants(policy *rbac.Policy) [][]rbac.Grant {
	if policy == nil {
		return nil
	}
	var grants [][]rbac.Grant
	for _, subject := range j.subjects() {
		grants = append(grants, policy.Grants(subject.LoggedIn()))
	}
	return grants
}

func (j *job) questions() []review.Question {
	var questions []review.Question
	for _, permission := range j.component.Permissions {
		for _, node := range j.nodesFor(permission) {
			as := j.subjectOn(node)
			// Impersonation adds the implicit groups by itself.
			if j.method == report.MethodSubject {
				as = as.LoggedIn()
			}
			questions = append(questions, review.Question{Method: j.method, As: as, Request: permission.Request.ForNode(node)})
		}
	}
	return questions
}

// findings also returns, by index of permission, a node that it was refused on.
func (j *job) findings() (report.Findings, map[int]string) {
	refusedOn := map[int]string{}
	who := j.subjectOn(report.NodeName)
	answers := j.answers
	trials := make([][]review.Trial, len(j.component.Permissions))
	for i, permission := range j.component.Permissions {
		for _, node := range j.nodesFor(permission) {
			answer := review.Answer{Err: j.obstacle}
			if j.obstacle == nil {
				answer, answers = answers[0], answers[1:]
			}
			if !answer.Allowed && answer.Err == nil {
				refusedOn[i] = node
			}
			trials[i] = append(trials[i], review.Trial{Node: node, Answer: answer})
		}
	}
	findings := review.Judge(j.component, who, trials)
	if len(findings.Permissions) > 0 {
		findings.Identities = []report.Identity{{Component: j.component.Name, User: who.User, Method: j.method}}
	}
	return findings, refusedOn
}
