package discover

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
)

func TestNetworkProfilesFollowImageAndFlags(t *testing.T) {
	const (
		service  = "args: [--source=service]"
		balancer = `{name: svc_enable, value: "true"}`
	)
	// later is a need that the old image lacks, and that the settings in off remove.
	for component, test := range map[string]struct {
		kind            config.WorkloadKind
		old, current    string
		mirrors, others []string
		on, off         string
		always, later   string
	}{
		"ingress-nginx": {
			kind: config.DaemonSet, old: "ingress-nginx/controller:v1.2.1", current: "ingress-nginx/controller:v1.4.0",
			mirrors: []string{"rancher/nginx-ingress-controller:v1.14.3-hardened2", "chainguard/ingress-nginx-controller:1.12.1"},
			others:  []string{"nginx/nginx-ingress:5.0.0", "acme/controller:v1.4.0"},
			off:     "args: [--watch-namespace=x]", always: "list secrets /", later: "list endpointslices /",
		},
		"external-dns": {
			kind: config.Deployment, old: "external-dns:v0.17.0", current: "external-dns:v0.19.0",
			mirrors: []string{"bitnami/external-dns:0.18.0-debian-12-r4"}, others: []string{"acme/external-dns-webhook:v1.0.0"},
			on: service, off: "args: [--source=service, --service-type-filter=LoadBalancer]", always: "list services /", later: "list endpointslices /",
		},
		"aws-load-balancer-controller": {
			kind: config.Deployment, old: "eks/aws-load-balancer-controller:v2.13.4", current: "eks/aws-load-balancer-controller:v2.14.0",
			mirrors: []string{"mirror:5000/mirrored-eks-aws-load-balancer-controller:v3.0.0"}, others: []string{"amazon/aws-alb-ingress-controller:v1.1.9"},
			off: "args: [--enable-endpoint-slices=false]", always: "list targetgroupbindings /", later: "list endpointslices /",
		},
		"metallb-controller": {
			kind: config.Deployment, old: "metallb/controller:v0.13.7", current: "metallb/controller:v0.13.8",
			mirrors: []string{"bitnami/metallb-controller:0.15.2-debian-12-r0"}, others: []string{"acme/controller:v0.15.2"},
			off: "args: [--webhook-mode=onlywebhook]", always: "list ipaddresspools ns/", later: "list namespaces /",
		},
		"metallb-speaker": {
			kind: config.DaemonSet, old: "metallb/speaker:v0.14.9", current: "metallb/speaker:v0.15.0",
			mirrors: []string{"bitnami/metallb-speaker:0.15.2-debian-12-r0"}, others: []string{"acme/speaker:v0.15.2"},
			off: "args: [--namespace=x]", always: "list nodes /", later: "list servicebgpstatuses ns/",
		},
		"kube-vip": {
			kind: config.DaemonSet, old: "kube-vip/kube-vip:v1.1.2", current: "kube-vip/kube-vip:v1.2.0",
			mirrors: []string{"rancher/mirrored-kube-vip-kube-vip-iptables:v1.2.3"}, others: []string{"kube-vip/kube-vip-cloud-provider:v0.0.12"},
			on: "env: [" + balancer + "]", off: "args: [--enableEndpoints], env: [" + balancer + "]", always: "watch services /", later: "watch endpointslices /",
		},
		"prometheus-operator": {
			kind: config.Deployment, old: "prometheus-operator:v0.72.0", current: "prometheus-operator:v0.73.0",
			mirrors: []string{"rancher/mirrored-prometheus-operator-prometheus-operator:v0.80.1"}, others: []string{"rhobs/obo-prometheus-operator:v0.80.1"},
			off: "args: [--prometheus-instance-namespaces=x]", always: "list servicemonitors /", later: "update prometheuses/status /",
		},
	} {
		t.Run(component, func(t *testing.T) {
			expect := func(image, more, request string, want bool) {
				t.Helper()
				got := planWorkload(t, "", test.kind, fmt.Sprintf("serviceAccountName: sa, containers: [{image: %q, %s}]", image, more))
				if strings.Contains(got, component+" as ns:sa: "+request) != want {
					t.Errorf("%s with {%s}: want %q asked to be %t in:\n%s", image, more, request, want, got)
				}
			}
			expect(test.old, test.on, test.always, true)
			expect(test.old, test.on, test.later, false)
			expect(test.current, test.on, test.later, true)
			expect(test.current, test.off, test.later, false)
			for _, image := range test.mirrors {
				expect(image, test.on, test.later, true)
			}
			for _, image := range test.others {
				expect(image, test.on, "", false)
			}
		})
	}
}
