package discover

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
)

func TestStorageAndScalingProfiles(t *testing.T) {
	const (
		patchVolumes = "patch persistentvolumes /"
		attachments  = "list volumeattachments"
		anything     = " as "
	)
	for name, test := range map[string]struct {
		image, more string
		has, lacks  string
	}{
		"Longhorn's attacher":         {"rancher/mirrored-longhornio-csi-attacher:v4.9.0-20250709", "", "csi-attacher as ns:sa: patch volumeattachments/status", "leases"},
		"an old attacher":             {"csi-attacher:v2.2.0", "", attachments, "volumeattachments/status"},
		"a sidecar's lease":           {"csi-attacher", "args: [--leader-election]", "create leases ns/", "kube-system"},
		"a sidecar's lease elsewhere": {"csi-attacher", "args: [--leader-election, --leader-election-namespace=x]", "create leases x/", "leases ns/"},
		"a hosted cluster's sidecar":  {"driver", "}, {image: csi-attacher, args: [--kubeconfig=/k, --leader-election]", "csi-attacher is ok", anything},

		"EKS's provisioner":  {"eks-distro/kubernetes-csi/external-provisioner:v5.1.0-eks-1-31-5", "", "csi-provisioner as ns:sa: " + patchVolumes, "csistoragecapacities"},
		"an old provisioner": {"csi-provisioner:v4.0.1", "", "create persistentvolumes", patchVolumes},
		"no finalizer":       {"csi-provisioner:v5.2.0", "args: ['--feature-gates=Topology=true,HonorPVReclaimPolicy=false']", "create persistentvolumes", patchVolumes},
		"a locked finalizer": {"csi-provisioner:v5.3.0", "args: [--feature-gates=Other=true]", patchVolumes, "leases"},
		"capacity":           {"csi-provisioner", "args: [--enable-capacity]", "create csistoragecapacities ns/", "leases"},

		"Rancher's resizer":      {"rancher/mirrored-sig-storage-csi-resizer:v1.10.1", "", "csi-resizer as ns:sa: list pods", "leases"},
		"an old resizer":         {"csi-resizer:v0.5.0", "", "list persistentvolumeclaims", "pods"},
		"a resizer without pods": {"csi-resizer", "args: [--handle-volume-inuse-error=false]", patchVolumes, "pods"},

		"RKE2's snapshotter":      {"rancher/hardened-csi-snapshotter:v8.6.0-build1", "name: csi-snapshotter", "csi-snapshotter as ns:sa: patch volumesnapshotcontents/status", "leases"},
		"an old snapshotter":      {"csi-snapshotter:v4.2.1", "args: [--leader-election]", "create leases", "patch"},
		"a snapshotter, no lease": {"csi-snapshotter:v5.0.1", "args: [--leader-election=false]", "patch volumesnapshotcontents /", "leases"},

		"a mirrored autoscaler": {"mirrored-autoscaling-cluster-autoscaler:v1.35.0", "", "cluster-autoscaler as ns:sa: list resourceslices", "leases /"},
		"an old autoscaler":     {"cluster-autoscaler:v1.32.0", "", "update leases kube-system/cluster-autoscaler", attachments},
		"before devices":        {"cluster-autoscaler:v1.33.0", "", attachments, "resourceslices"},
		"an autoscaler's lease": {"cluster-autoscaler", "args: [--namespace=x]", "update leases x/cluster-autoscaler", "kube-system"},
		"no scaling down":       {"cluster-autoscaler", "args: [--scale-down-enabled=false]", "list nodes", "eviction"},
		"CoreDNS's autoscaler":  {"rancher/hardened-cluster-autoscaler:v1.10.2", "", "", " "},

		"a mirrored Karpenter":   {"mirrored-karpenter-controller:1.0.0", "", "karpenter as ns:sa: " + attachments, "nodeoverlays"},
		"an old Karpenter":       {"karpenter/controller:0.37.0", "", "update leases ns/karpenter-leader-election", attachments},
		"Karpenter, no election": {"karpenter/controller", "env: [{name: DISABLE_LEADER_ELECTION, value: 'true'}]", "create nodeclaims", "leases"},
		"node overlays":          {"karpenter/controller:1.7.0", "env: [{name: FEATURE_GATES, value: 'A=false,NodeOverlay=true'}]", "list nodeoverlays", "failing"},
		"another's controller":   {"acme/controller:1.0.0", "name: controller", "", " "},

		"Rancher's state metrics": {"rancher/mirrored-kube-state-metrics-kube-state-metrics:v2.18.0", "", "kube-state-metrics as ns:sa: list endpointslices", "tokenreviews"},
		"old state metrics":       {"bitnami/kube-state-metrics:2.17.0-debian-12-r0", "", "list pods", "endpointslices"},
		"chosen resources":        {"kube-state-metrics", "args: ['--resources=jobs,nodes']", "list jobs", "pods"},
		"chosen namespaces":       {"kube-state-metrics", "args: [--namespaces=x, --auth-filter]", "create tokenreviews", "list"},
	} {
		t.Run(name, func(t *testing.T) {
			pod := fmt.Sprintf("serviceAccountName: sa, containers: [{image: %q, %s}]", test.image, test.more)
			if got := planWorkload(t, "", config.Deployment, pod); !strings.Contains(got, test.has) || strings.Contains(got, test.lacks) {
				t.Errorf("want %q and not %q in:\n%s", test.has, test.lacks, got)
			}
		})
	}
}
