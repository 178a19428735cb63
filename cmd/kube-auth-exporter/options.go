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
	// settings is the configuration of a command that runs once. serve keeps its own, which it reloads.
	settings *discover.Settings
	// context is the kubeconfig context that is being checked. client is set only if there are several.
	context string
	client  *kube.Client
	// readsLifetimes adds the checks of the caller's and the agents' credentials.
	readsLifetimes bool
	// onlyCertificates leaves out the checks that read no certificate or token.
	onlyCertificates bool
}

func addOptions(app *kingpin.Application) *options {
	o := &options{}
	app.Flag("scope", "What to check: cluster, through the Kubernetes API, "+
		"or node, through this host's own files and credentials.").
		Default(scopeCluster).EnumVar(&o.scope, scopeCluster, scopeNode)
	app.Flag("kubeconfig", "The kubeconfig that the exporter logs in with, in the cluster scope. "+
		"The default is kubectl's kubeconfig, then the pod's service account.").
		PlaceHolder("FILE").StringVar(&o.kubeconfig)
	app.Flag("context", "The kubeconfig context to use, in the cluster scope. "+
		"With check, certificates or preflight, repeat the flag to check several clusters.").
		PlaceHolder("NAME").StringsVar(&o.contexts)
	app.Flag("all-contexts", "Check every context of the kubeconfig. Works with check, certificates and preflight.").
		BoolVar(&o.allContexts)
	app.Flag("cluster.name", "The name of the cluster in reports and on the status page. "+
		"The default is the API server's address.").
		Envar("KUBEAUTH_CLUSTER_NAME").PlaceHolder("NAME").StringVar(&o.clusterName)
	app.Flag("kube.qps", "The maximum number of requests per second to the API server, in the cluster scope; "+
		"0 is unlimited. At the limit, changed and critical permissions are reviewed first.").
		Default("200").Float32Var(&o.qps)
	app.Flag("review.method", "How the cluster scope reviews an identity that sets no method of its own: "+
		"auto, impersonate or subject.").
		Default(string(report.MethodAuto)).
		EnumVar(&o.method, string(report.MethodAuto), string(report.MethodImpersonate), string(report.MethodSubject))
	app.Flag("host.root", "The directory where the host's file system is mounted.").
		Default("/").StringVar(&o.hostRoot)
	app.Flag("node.name", "The name of this host's Node, in the node scope. "+
		"By default it is detected from the host's files and hostname.").
		Envar("NODE_NAME").PlaceHolder("NAME").StringVar(&o.nodeName)
	app.Flag("distribution", "The host's Kubernetes distribution, in the node scope: "+
		strings.Join(profile.DistributionNames(), ", ")+". By default it is detected.").
		PlaceHolder("NAME").EnumVar(&o.distribution, profile.DistributionNames()...)
	app.Flag("node.agent", "Which of the Helm chart's agents this process is: worker, certificates or control-plane. "+
		"The worker and certificates agents warn if they could read a signing key, "+
		"and the certificates agent reads only world-readable files.").
		PlaceHolder("KIND").EnumVar(&o.agent,
		string(discover.WorkerAgent), string(discover.CertificatesAgent), string(discover.ControlPlaneAgent))
	app.Flag("config.file", "A configuration file, or a directory of them, that adds to the built-in components. "+
		"May be repeated.").
		PlaceHolder("FILE").StringsVar(&o.configFiles)
	app.Flag("config.check", "Validate the files of --config.file, and exit.").BoolVar(&o.configCheck)
	app.Flag("state.file", "The file in which serve keeps the history of permissions and problems across restarts, "+
		"in the cluster scope. Other commands only read it.").
		Envar("KUBEAUTH_STATE_FILE").PlaceHolder("FILE").StringVar(&o.stateFile)
	app.Flag("state.configmap", "The ConfigMap in which serve keeps the history of permissions and problems, "+
		"shared between replicas. Other commands only read it, and by default use the Helm chart's ConfigMap.").
		PlaceHolder("NAMESPACE/NAME").StringVar(&o.stateConfigMap)
	app.Flag("interval", "How often serve runs each check. The minimum is "+minInterval.String()+".").
		Default("1m").DurationVar(&o.interval)
	app.Flag("start-jitter", "The longest random wait before serve runs its first check in the node scope, "+
		"so that agents do not all start at once. The wait never exceeds --interval.").
		Default("3s").DurationVar(&o.startJitter)
	promslogflag.AddFlags(app, &o.log)
	return o
}

// nameOf returns the name of the cluster for reports. client is nil if there is no connection.
func (o *options) nameOf(client *kube.Client) string {
	if o.clusterName == "" && client != nil {
		return client.Name()
	}
	return o.clusterName
}

func (o *options) validate() error {
	o.configFiles = slices.DeleteFunc(o.configFiles, func(path string) bool { return path == "" })
	namespace, name, _ := strings.Cut(o.stateConfigMap, "/")
	isConfigMapName := validation.IsDNS1123Label(namespace) == nil && validation.IsDNS1123Subdomain(name) == nil
	switch {
	case o.interval < minInterval:
		return fmt.Errorf("--interval must be at least %s", minInterval)
	case o.qps < 0:
		return errors.New("--kube.qps must not be negative")
	case o.stateFile != "" && o.scope == scopeNode:
		return errors.New("--state.file needs --scope=cluster")
	case o.stateConfigMap != "" && o.scope == scopeNode:
		return errors.New("--state.configmap needs --scope=cluster")
	case o.stateConfigMap != "" && !isConfigMapName:
		return fmt.Errorf("--state.configmap: expected NAMESPACE/NAME, got %q", o.stateConfigMap)
	case o.distribution != "" && o.scope != scopeNode:
		return errors.New("--distribution needs --scope=node")
	case o.agent != "" && o.scope != scopeNode:
		return errors.New("--node.agent needs --scope=node")
	}
	// A mount that hangs is not a usage error. The checks report it.
	if info, err := host.New("/").Stat(o.hostRoot); !errors.Is(err, host.ErrStuck) && (err != nil || !info.IsDir()) {
		return fmt.Errorf("--host.root: %s is not a directory", o.hostRoot)
	}
	return nil
}
