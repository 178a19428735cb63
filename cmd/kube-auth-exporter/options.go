package main

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kingpin/v2"
	"github.com/prometheus/common/promslog"
	promslogflag "github.com/prometheus/common/promslog/flag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	scopeCluster = "cluster"
	scopeNode    = "node"

	minInterval = 100 * time.Millisecond
)

// options are the flags that every command takes, so that the arguments of a
// running exporter also work with check.
type options struct {
	scope          string
	kubeconfig     string
	contexts       []string
	allContexts    bool
	qps            float32
	method         string
	hostRoot       string
	nodeName       string
	distribution   string
	agent          string
	configFiles    []string
	clusterName    string
	configCheck    bool
	stateFile      string
	stateConfigMap string
	interval       time.Duration
	startJitter    time.Duration
	log            promslog.Config

	logger *slog.Logger
	// context is the one that is being checked. client is set if it is one of several.
	context string
	client  *kube.Client
	// readsLifetimes adds the caller's and the agents' credentials to a check. onlyCertificates leaves out the rest.
	readsLifetimes, onlyCertificates bool
}

func addOptions(app *kingpin.Application) *options {
	o := &options{}
	app.Flag("scope", "What to check: cluster, through its API, or node, through this host's own files and credentials.").
		Default(scopeCluster).EnumVar(&o.scope, scopeCluster, scopeNode)
	app.Flag("kubeconfig", "The exporter's own kubeconfig. Defaults to kubectl's, then to the pod's account.").
		PlaceHolder("FILE").StringVar(&o.kubeconfig)
	app.Flag("context", "The kubeconfig context to use. check, certificates and preflight take several.").
		PlaceHolder("NAME").StringsVar(&o.contexts)
	app.Flag("all-contexts", "Use every context of the kubeconfig, with check, certificates or preflight.").BoolVar(&o.allContexts)
	app.Flag("cluster.name", "What reports and the status page call the cluster. Defaults to the API server's address.").Envar("KUBEAUTH_CLUSTER_NAME").PlaceHolder("NAME").StringVar(&o.clusterName)
	app.Flag("kube.qps", "The most requests a second to send to the API server; 0 is unlimited.").
		Default("200").Float32Var(&o.qps)
	app.Flag("review.method", "How to review an identity that names no method: auto, impersonate or subject.").
		Default(string(report.MethodAuto)).
		EnumVar(&o.method, string(report.MethodAuto), string(report.MethodImpersonate), string(report.MethodSubject))
	app.Flag("host.root", "The directory under which the host's files are read.").Default("/").StringVar(&o.hostRoot)
	app.Flag("node.name", "This host's Node, in the node scope. Defaults to the kubelet's hostname override, then to the host's name.").
		Envar("NODE_NAME").PlaceHolder("NAME").StringVar(&o.nodeName)
	app.Flag("distribution", "The host's distribution, in the node scope: "+strings.Join(profile.DistributionNames(), ", ")+". Detected by default.").
		PlaceHolder("NAME").EnumVar(&o.distribution, profile.DistributionNames()...)
	app.Flag("node.agent", "Which of the chart's agents this is: worker, certificates or control-plane. "+
		"The first two warn if they could read a signing key, and the second reads only what any user can.").
		PlaceHolder("KIND").EnumVar(&o.agent, string(discover.WorkerAgent), string(discover.CertificatesAgent), string(discover.ControlPlaneAgent))
	app.Flag("config.file", "A configuration file or a directory of them, which add to the built-in components. May be repeated.").
		PlaceHolder("FILE").StringsVar(&o.configFiles)
	app.Flag("config.check", "Validate the configuration file, and exit.").BoolVar(&o.configCheck)
	app.Flag("state.file", "Where serve keeps what the cluster's workloads could do before, across restarts. The other commands only read it.").
		Envar("KUBEAUTH_STATE_FILE").PlaceHolder("FILE").StringVar(&o.stateFile)
	app.Flag("state.configmap", "The ConfigMap in which serve keeps the same, and which replicas share. The other commands only read it, and find the chart's by themselves.").
		PlaceHolder("NAMESPACE/NAME").StringVar(&o.stateConfigMap)
	app.Flag("interval", "How often serve runs each check.").Default("1m").DurationVar(&o.interval)
	app.Flag("start-jitter", "The longest that serve waits before its first check in the node scope, so that a fleet spreads out.").
		Default("3s").DurationVar(&o.startJitter)
	promslogflag.AddFlags(app, &o.log)
	return o
}

// nameOf takes nil for no connection to a cluster.
func (o *options) nameOf(client *kube.Client) string {
	if o.clusterName == "" && client != nil {
		return client.Name()
	}
	return o.clusterName
}

func (o *options) validate() error {
	o.configFiles = slices.DeleteFunc(o.configFiles, func(path string) bool { return path == "" })
	if o.interval < minInterval {
		return fmt.Errorf("--interval must be at least %s", minInterval)
	}
	if o.qps < 0 {
		return errors.New("--kube.qps must not be negative")
	}
	if o.stateFile != "" && o.scope == scopeNode {
		return errors.New("--state.file needs --scope=cluster")
	}
	if namespace, name, _ := strings.Cut(o.stateConfigMap, "/"); o.stateConfigMap != "" {
		if o.scope == scopeNode {
			return errors.New("--state.configmap needs --scope=cluster")
		} else if validation.IsDNS1123Label(namespace) != nil || validation.IsDNS1123Subdomain(name) != nil {
			return fmt.Errorf("--state.configmap: expected NAMESPACE/NAME, got %q", o.stateConfigMap)
		}
	}
	if o.distribution != "" && o.scope != scopeNode {
		return errors.New("--distribution needs --scope=node")
	}
	if o.agent != "" && o.scope != scopeNode {
		return errors.New("--node.agent needs --scope=node")
	}
	// One that hangs is for the checks to report.
	if info, err := host.New("/").Stat(o.hostRoot); !errors.Is(err, host.ErrStuck) && (err != nil || !info.IsDir()) {
		return fmt.Errorf("--host.root: %s is not a directory", o.hostRoot)
	}
	return nil
}
