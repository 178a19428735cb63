package discover

import (
	"slices"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
)

func TestComponentsWithoutAProfileAreBuiltIn(t *testing.T) {
	settings, err := NewSettings(config.Default())
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"node-join", "secrets", "aws-auth", "everyone", "system-pods", "pod-network", "cni", "multus-cni", "etcd", "coredns"} {
		if !slices.Contains(settings.BuiltIn, name) {
			t.Errorf("%s is not among the built-in names", name)
		}
	}
}
