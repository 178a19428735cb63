package refusal

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// maxLookups bounds the addresses whose pods are looked up in a run.
	maxLookups = 5
	// lookupTTL is how long the pods that were found at an address are taken to have it.
	lookupTTL = 10 * time.Minute
	// indexTTL is how long the index of the platform's addresses is used.
	indexTTL = 2 * time.Minute
	running  = "status.phase=Running"
)

// lookup holds the running pods that had an address at one time.
type lookup struct {
	pods []*corev1.Pod
	time time.Time
}

// at returns the running pods that have an address. Each lookup makes the API server go through
// all pods, so the answer is cached. It is renewed in time, since a new pod may get the address.
func (s *podScanner) at(ctx context.Context, address netip.Addr) []*corev1.Pod {
	cached, ok := s.addresses[address]
	if !ok {
		cached, ok = s.earlier[address]
	}
	if ok {
		s.addresses[address] = cached
		if s.now().Sub(cached.time) < lookupTTL {
			return cached.pods
		}
	}
	// Without a lookup the caller goes by the address alone, and the next run tries again.
	if !ok {
		s.untraced[address] = true
	}
	if s.lookups == maxLookups {
		return cached.pods
	}
	s.lookups++
	var pods []*corev1.Pod
	selector := running + ",status.podIP=" + address.String()
	listing := kube.Listing{Resource: podResource(), FieldSelector: selector, Limit: maxPods}
	err := kube.Each(ctx, s.client, listing, &corev1.PodList{}, func(pod *corev1.Pod) {
		pods = append(pods, stripped(pod))
	})
	if err != nil && !errors.Is(err, kube.ErrTooMany) {
		return cached.pods
	}
	delete(s.untraced, address)
	s.addresses[address] = lookup{pods, s.now()}
	return pods
}

// indexPlatform returns the addresses of vouched workloads' pods and of their nodes. A 401 names no user,
// so only its address separates the platform from a flood of others. Pods are listed only during a flood.
func (s *podScanner) indexPlatform(ctx context.Context, p *needs.Platform, isFlood bool) map[netip.Addr][]*corev1.Pod {
	if s.now().Sub(s.indexedAt) < indexTTL {
		return s.index
	}
	s.index = nil
	if !isFlood {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, scanTimeout)
	defer cancel()
	s.index, s.indexedAt = map[netip.Addr][]*corev1.Pod{}, s.now()
	var namespaces []string
	for _, account := range p.Accounts {
		if name := account.Workloads[0].Namespace; account.Vouched && !slices.Contains(namespaces, name) {
			namespaces = append(namespaces, name)
		}
	}
	for _, namespace := range report.Prefer(namespaces, p.Trusts) {
		listing := kube.Listing{Resource: podResource(), Namespace: namespace, FieldSelector: running}
		err := kube.Each(ctx, s.client, listing, &corev1.PodList{}, func(pod *corev1.Pod) {
			if !p.Vouches(userOf(pod)) {
				return
			}
			for _, ip := range pod.Status.PodIPs {
				if address, err := netip.ParseAddr(ip.IP); err == nil {
					s.index[address] = append(s.index[address], stripped(pod))
				}
			}
			if host, err := netip.ParseAddr(pod.Status.HostIP); err == nil && s.index[host] == nil {
				s.index[host] = []*corev1.Pod{{Spec: corev1.PodSpec{NodeName: pod.Spec.NodeName, HostNetwork: true}}}
			}
		})
		if err != nil {
			s.indexedAt = time.Time{} // The next run tries again, and the flood is reported as skipped.
		}
	}
	return s.index
}

// stripped returns only the fields of a pod that are needed to trace a 401.
func stripped(pod *corev1.Pod) *corev1.Pod {
	kept := &corev1.Pod{Spec: corev1.PodSpec{
		NodeName: pod.Spec.NodeName, HostNetwork: pod.Spec.HostNetwork, ServiceAccountName: pod.Spec.ServiceAccountName,
	}}
	kept.Namespace, kept.Name = pod.Namespace, pod.Name
	return kept
}
