package discover

import (
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
)

// sameTime is how far apart one copy or restore may write two files. Modification times that are this close
// do not show which file is in use.
const sameTime = time.Minute

// detect returns the distribution in use, or nil, and the kubelet kubeconfigs that other distributions have
// left behind. Given a name, it picks among the layouts of that distribution.
func (d *disk) detect(all []profile.Distribution, name string) (inUse *profile.Distribution, leftovers []string) {
	var candidates []*profile.Distribution
	for i, candidate := range all {
		if name != "" && candidate.Name != name {
			continue
		}
		if name != "" && inUse == nil {
			inUse = &all[i]
		}
		if d.fits(candidate) {
			candidates = append(candidates, &all[i])
		}
	}
	if len(candidates) == 0 {
		return inUse, nil
	}
	inUse = candidates[0]
	for _, candidate := range candidates[1:] {
		if d.kubeletActivity(candidate).isLaterThan(d.kubeletActivity(inUse)) {
			inUse = candidate
		}
	}
	for _, candidate := range candidates {
		path := kubeletOf(candidate).Identity.Kubeconfig
		if path != kubeletOf(inUse).Identity.Kubeconfig && d.has(path) {
			leftovers = append(leftovers, path)
		}
	}
	slices.Sort(leftovers)
	return inUse, slices.Compact(leftovers)
}

func (d *disk) fits(distribution profile.Distribution) bool {
	lacks := func(file string) bool { return !d.has(file) }
	hasAll := func(files []string) bool { return !slices.ContainsFunc(files, lacks) }
	return slices.ContainsFunc(distribution.Detect, hasAll) && !slices.ContainsFunc(distribution.Unless, d.has)
}

// activity says when a kubelet last wrote its files, and when its certificate expires. A running kubelet goes
// on writing and renewing, and one that was replaced does not.
type activity struct {
	written, expires time.Time
}

func (t activity) isLaterThan(other activity) bool {
	if t.written.Sub(other.written).Abs() > sameTime {
		return t.written.After(other.written)
	}
	return t.expires.After(other.expires)
}

func (d *disk) kubeletActivity(distribution *profile.Distribution) activity {
	var t activity
	kubelet := kubeletOf(distribution)
	for _, file := range kubelet.FoundBy {
		info, err := d.fs.Stat(file)
		if err == nil && info.Mode().IsRegular() && info.Size() > 0 && info.ModTime().After(t.written) {
			t.written = info.ModTime()
		}
	}
	if loaded, err := credential.ReadKubeconfig(d.fs, kubelet.Identity.Kubeconfig); err == nil {
		if bundle, _ := pki.Parse(loaded.ClientCertificate().Data); len(bundle.Certificates) > 0 {
			t.expires = bundle.Certificates[0].NotAfter
		}
	}
	return t
}

// kubeletOf returns the kubelet, which every distribution lists first.
func kubeletOf(distribution *profile.Distribution) profile.HostComponent {
	return distribution.Components[0]
}
