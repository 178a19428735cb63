package host

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestOnlyAMountedPathCanBeMissing(t *testing.T) {
	root := t.TempDir()
	dir := filepath.Join(root, "etc/kubernetes")
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.Symlink("/data/ca.crt", dir+"/away"), os.Symlink("gone", dir+"/near")); err != nil {
		t.Fatal(err)
	}
	mount := func(path string) string { return "36 35 98:0 /x " + path + " ro - ext4 /dev/root rw\n" }
	agent := mount("/") + mount(dir) + mount(root+`/my\040certs`)
	for _, test := range []struct {
		mounts, path string
		want         report.Reason
	}{
		{agent, "/var/lib/minikube/certs/ca.crt", report.ReasonNotVisible},
		{agent, "/etc/kubernetes-old/ca.crt", report.ReasonNotVisible},
		{agent, "/etc/kubernetes/away", report.ReasonNotVisible},
		{agent, "/etc/kubernetes/near", report.ReasonMissing},
		{agent, "/etc/kubernetes/pki/ca.crt", report.ReasonMissing},
		{agent, "/my certs/ca.crt", report.ReasonMissing},
		{mount("/"), "/data/ca.crt", report.ReasonMissing},
		{agent + mount(root), "/data/ca.crt", report.ReasonMissing},
		{agent + mount(root+"/proc"), "/data/ca.crt", report.ReasonMissing},
	} {
		files := New(root)
		files.mounts = mountsUnder(root, test.mounts)
		if _, err := files.WaitingForWrites().ReadFile(test.path); ReasonFor(err) != test.want {
			t.Errorf("%s: got %v, want %s, with:\n%s", test.path, err, test.want, test.mounts)
		}
	}
}
