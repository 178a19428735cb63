package discover

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// unknownName is the result about a name in the configuration that the cluster lacks.
// It is a warning only if the cluster has a similar name, because a file may be
// shared by many clusters, or be written before the component is installed.
func unknownName(component config.Component, target, problem, meant string, fault report.Misspelt) report.Result {
	result := report.Result{
		Key:    report.Key{Check: report.CheckConfig, Component: component.Name, Target: target},
		Status: report.Skipped, Reason: report.ReasonMissing, Message: fmt.Sprintf("%s: %s.", component.Origin, problem),
	}
	if meant != "" {
		result.Status, result.Reason, result.Faults = report.Warning, report.ReasonMisspelt, report.Faults(fault)
		result.Message += fmt.Sprintf(" Did you mean %q?", meant)
		result.Impact = "What was meant is not checked."
		result.Fix = report.Advise("Correct the configuration. No grant will help.")
	}
	return result
}

// unknownNames finds the configuration's workloads, images and accounts that the cluster lacks.
func (f facts) unknownNames(settings *Settings) []report.Result {
	if !f.complete {
		return nil
	}
	results := f.unknownWorkloads(settings.Config.Workloads.Watch)
	for _, component := range settings.Config.Components {
		if settings.disables(component.Name) {
			continue
		}
		if w := component.Workload; w != nil && len(f.installs[component.Name]) == 0 {
			image := w.Containers[0].Image
			meant := config.Nearest(image, f.imagesLike(image))
			if meant == image {
				meant = "" // The image is right, but its workload is idle, excluded or not as described.
			}
			results = append(results,
				unknownName(component, "image "+image, "no running workload fits the image "+image, meant, report.Misspelt{}))
		}
		if id := component.Identity; id != nil && id.ServiceAccount != "" && component.When != config.WhenAccountExists {
			ref := accountRef(id)
			if f.accounts[ref] != nil || ref.Name == rbac.DefaultAccount {
				continue
			}
			var all []string
			for account := range f.accounts {
				all = append(all, account.Namespace+"/"+account.Name)
			}
			slices.Sort(all)
			results = append(results, unknownName(component, "serviceaccount/"+id.ServiceAccount,
				"there is no such account as "+id.ServiceAccount,
				config.Nearest(id.ServiceAccount, all), report.Misspelt{User: rbac.AccountUser(ref.Namespace, ref.Name)}))
		}
	}
	return results
}

// unknownWorkloads finds the entries of workloads.watch that name one workload, which the cluster lacks.
func (f facts) unknownWorkloads(watch []string) (results []report.Result) {
	for _, entry := range watch {
		namespace, name, _ := strings.Cut(entry, "/")
		if name == "" || strings.Contains(entry, "*") {
			continue
		}
		var names []string
		for _, w := range f.workloads {
			if w.Namespace == namespace {
				names = append(names, w.Name)
			}
		}
		if !slices.Contains(names, name) {
			listed := config.Component{Name: entry, Origin: config.Position{File: "workloads.watch"}}
			results = append(results, unknownName(listed, "workload", "there is no such workload as "+entry,
				config.Nearest(name, names), report.Misspelt{}))
		}
	}
	return results
}

// imagesLike returns the workloads' repositories, cut to as many path elements as image has.
func (f facts) imagesLike(image string) []string {
	var ends []string
	for _, w := range f.workloads {
		for _, own := range w.Images {
			repository, _ := kube.SplitImage(own)
			elements := strings.Split(repository, "/")
			ends = append(ends, strings.Join(elements[max(0, len(elements)-1-strings.Count(image, "/")):], "/"))
		}
	}
	slices.Sort(ends)
	return slices.Compact(ends)
}

// unserved finds the resources in the user's rules that the cluster does not serve. A review of a misspelt
// resource says nothing: a wildcard grant allows it, and it is denied without one.
func (c *Cluster) unserved(ctx context.Context, settings *Settings) []report.Result {
	var results []report.Result
	served := kube.NewCatalog(c.client)
	for _, component := range settings.Config.Components {
		if settings.disables(component.Name) {
			continue
		}
		for _, rule := range component.Rules {
			for _, group := range rule.APIGroups {
				for _, resource := range rule.Resources {
					resource, _, _ = strings.Cut(resource, "/")
					if !served.Lacks(ctx, report.Request{APIGroup: group, Resource: resource}) {
						continue
					}
					name := strings.TrimSuffix(resource+"."+group, ".")
					component.Origin = rule.Origin
					results = append(results, unknownName(component, "resource "+name, "this cluster serves no resource "+name,
						config.Nearest(resource, served.Resources(group)), report.Misspelt{APIGroup: group, Resource: resource}))
				}
			}
		}
	}
	return results
}
