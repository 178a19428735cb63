package scenario

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

const vendor = "kube-system/vendor"

// vendorsRelease is a workload with these containers, and a role for needs such as "list,watch pods nodes".
func vendorsRelease(kind, containers string, needs ...string) string {
	var requests []string
	for _, need := range needs {
		words := strings.Fields(need)
		for _, verb := range strings.Split(words[0], ",") {
			for _, resource := range words[1:] {
				requests = append(requests, verb+" "+resource)
			}
		}
	}
	workload := strings.NewReplacer("Deployment", kind, `{name: main, image: ""}`, containers).Replace(app(vendor, ""))
	return all(workload, role("vendor", requests...), bind("vendor", "vendor", vendor))
}

func container(image string, args ...string) string {
	return fmt.Sprintf("{name: sidecar, image: %q, args: ['%s']}", image, strings.Join(args, "', '"))
}

// requireMissing asserts that there is one root, of this component, which names the resource.
func (o outcome) requireMissing(component, resource string) {
	o.t.Helper()
	if roots := o.roots(); len(roots) != 1 || roots[0].Component != component {
		o.t.Fatalf("want one root of %s, got:\n%s", component, o)
	}
	requireSays(o.t, o.String(), resource)
}

var resizerNeeds = []string{
	"list,watch,patch persistentvolumes persistentvolumeclaims pods", "patch persistentvolumeclaims/status",
}

func TestANewImageNeedsWhatItsRoleNeverHad(t *testing.T) {
	const (
		snapshots = "* volumesnapshots.snapshot.storage.k8s.io volumesnapshots/status.snapshot.storage.k8s.io"
		contents  = "* volumesnapshotcontents.snapshot.storage.k8s.io volumesnapshotclasses.snapshot.storage.k8s.io " +
			"volumesnapshotcontents/status.snapshot.storage.k8s.io"
		groups  = "--feature-gates=CSIVolumeGroupSnapshot=true"
		targets = "list,watch *.apps *.batch replicationcontrollers pods verticalpodautoscalers.autoscaling.k8s.io"
	)
	provisioner := []string{"list,watch,create,delete persistentvolumes persistentvolumeclaims *.storage.k8s.io"}
	descheduler := []string{"list,watch nodes pods namespaces priorityclasses.scheduling.k8s.io"}
	for _, test := range []struct {
		// In container, VERSION is first old and then next.
		component, container, old, next, missing string
		needs                                    []string
	}{
		{"csi-resizer", container("csi-resizer:VERSION"), "v1.14.0", "v2.0.0", "volumeattributesclasses", resizerNeeds},
		{
			"csi-resizer-modify", container("aws-ebs-csi-driver:v1.58.0") + "," + container("csi-resizer:VERSION"),
			"v1.14.0", "v2.1.0", "volumeattributesclasses", resizerNeeds,
		},
		{
			"csi-provisioner", container("csi-provisioner:VERSION", "--feature-gates=Topology=true,Other=true"),
			"v4.0.1", "v5.0.1", "persistentvolumes", provisioner,
		},
		{
			"csi-provisioner",
			container("csi-provisioner:VERSION", "--enable-capacity", "--capacity-ownerref-level=-1"),
			"v2.0.5", "v3.0.0", "nodes", provisioner,
		},
		{
			"csi-snapshotter", container("csi-snapshotter:VERSION", groups),
			"v8.1.0", "v8.2.0", "volumegroupsnapshotcontents",
			[]string{contents},
		},
		{
			"snapshot-controller", container("rancher/hardened-snapshot-controller:VERSION"),
			"v8.1.0", "v8.2.0-build1", "persistentvolumes",
			[]string{snapshots, contents, "* persistentvolumeclaims"},
		},
		{
			"csi-health-monitor", container("csi-external-health-monitor-controller:v0.18.0", "VERSION"),
			"-v=2", "--enable-node-watcher", "nodes", resizerNeeds,
		},
		{"descheduler", container("descheduler:VERSION"), "v0.31.0", "v0.32.0", "poddisruptionbudgets", descheduler},
		{
			"descheduler", container("descheduler:VERSION"),
			"v0.34.0", "v0.35.0", "persistentvolumeclaims", append(descheduler, "* *.policy"),
		},
		{
			"vpa-recommender", container("vpa-recommender:VERSION"),
			"1.4.2", "1.5.0", "verticalpodautoscalercheckpoints",
			[]string{targets, "get,list verticalpodautoscalercheckpoints.autoscaling.k8s.io"},
		},
		{
			"vpa-updater", container("vpa-updater:1.5.0", "VERSION"),
			"--vpa-object-namespace=a", "-v=2", "limitranges",
			[]string{targets},
		},
		{
			"vpa-admission-controller", container("vpa-admission-controller:1.5.0", "VERSION"),
			"--vpa-object-namespace=a", "-v=2", "limitranges",
			[]string{targets},
		},
		{
			"nfd-master", "{name: master, image: 'node-feature-discovery:VERSION'}",
			"v0.13.6", "v0.14.0", "nodefeatures",
			[]string{"* nodes nodefeaturerules.nfd.k8s-sigs.io"},
		},
		{
			"nfd-worker", "{name: worker, image: 'node-feature-discovery:VERSION', env: [{name: POD_NAME, value: a}]}",
			"v0.16.1", "v0.16.2", "pods",
			[]string{"* *.nfd.k8s-sigs.io"},
		},
		{
			"nfd-gc", "{name: gc, image: 'node-feature-discovery:VERSION'}",
			"v0.13.6", "v0.14.0", "nodefeatures",
			[]string{"* nodes"},
		},
		{
			"secrets-store-csi-driver", container("csi-secrets-store/driver:VERSION"),
			"v1.0.1", "v1.1.0", "csidrivers",
			[]string{"* *.secrets-store.csi.x-k8s.io"},
		},
		{
			"local-volume-provisioner", container("local-volume-provisioner:VERSION"),
			"v2.0.0", "v2.8.0", "storageclasses",
			[]string{"* persistentvolumes nodes"},
		},
	} {
		t.Run(test.component+" "+test.next, func(t *testing.T) {
			kind := "Deployment"
			if slices.Contains([]string{"secrets-store-csi-driver", "local-volume-provisioner"}, test.component) {
				kind = "DaemonSet"
			}
			at := func(version string) string {
				return vendorsRelease(kind, strings.Replace(test.container, "VERSION", version, 1), test.needs...)
			}
			f := newFixture(t, configure(t, ""))
			f.offline("", at(test.next), at(test.old)).requireMissing(test.component, test.missing)
			f.apply(at(test.old))
			f.check().require()
			f.apply(at(test.next))
			found := f.check()
			found.requireMissing(test.component, test.missing)
			f.paste(found.roots()[0].Fix)
			f.check().require()
		})
	}
}

func TestTheResizerIsFoundUnderItsVendorsNames(t *testing.T) {
	e := configure(t, "")
	for _, image := range []string{
		"registry.k8s.io/sig-storage/csi-resizer:v2.0.0@sha256:00",
		"public.ecr.aws/csi-components/csi-resizer:v2.0.0-eksbuild.1",
		"public.ecr.aws/eks-distro/kubernetes-csi/external-resizer:v2.0.0-eks-1-34-9",
		"mcr.microsoft.com/oss/kubernetes-csi/csi-resizer:v2.0.0",
		"mcr.microsoft.com/oss/v2/kubernetes-csi/csi-resizer:v2.0.0",
		"gke.gcr.io/csi-resizer:v2.0.0-gke.1",
		"rancher/mirrored-sig-storage-csi-resizer:v2.0.0",
		"longhornio/csi-resizer:v2.0.0-20251030",
		"rancher/mirrored-longhornio-csi-resizer:v2.0.0-20251030",
		"quay.io/k8scsi/csi-resizer:v2.0.0",
	} {
		t.Run(image, func(t *testing.T) {
			// The attacher's gate is not the resizer's.
			attacher := container("csi-attacher:v4.10.0", "--feature-gates=VolumeAttributesClass=false")
			pod := container("acme/driver:1") + "," + attacher + "," + container(image) + "," + container("probe")
			attaches := "* volumeattachments.storage.k8s.io volumeattachments/status.storage.k8s.io"
			f := newFixture(t, e)
			f.apply(vendorsRelease("Deployment", pod, append(resizerNeeds, attaches)...))
			f.check().requireMissing("csi-resizer", "volumeattributesclasses")
		})
	}
}

func TestTheResizerNeedsClassesOnlyWhereItAsks(t *testing.T) {
	const gates, v2 = "--feature-gates", "csi-resizer:v2.0.0"
	e := configure(t, "")
	for name, test := range map[string]struct {
		container string
		minor     int
		asks      bool
	}{
		"another gate off":    {container(v2, gates+"=Other=false"), 34, true},
		"1.x with the gate":   {container("csi-resizer:v1.14.0", gates+"=VolumeAttributesClass=true"), 33, true},
		"the gate off":        {container(v2, gates+"=Other=true,VolumeAttributesClass=false"), 34, false},
		"off, and respelt":    {container(v2, gates, "Other=true, VolumeAttributesClass=False"), 34, false},
		"off, and repeated":   {container(v2, gates+"=VolumeAttributesClass=false", gates+"=Other=true"), 34, false},
		"unknown gates":       {container(v2, gates+"=$(GATES)", gates+"=Other=true"), 34, false},
		"no v1 API":           {container(v2), 33, false},
		"2.1 with any driver": {container("acme/driver:1") + "," + container("csi-resizer:v2.1.0"), 34, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixtureAt(t, e, test.minor)
			f.apply(vendorsRelease("Deployment", test.container, resizerNeeds...))
			if test.asks {
				f.check().requireMissing("csi-resizer", "volumeattributesclasses")
			} else {
				f.check().require()
			}
		})
	}
}

func TestAnOlderSnapshotControllerIsAnotherProgram(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	pod := container("openebs/snapshot-controller:ci") + "," + container("openebs/snapshot-provisioner:ci")
	f.apply(vendorsRelease("Deployment", pod, "list pods"))
	f.check().require()
}
