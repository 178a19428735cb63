//go:build e2e

package e2e

import (
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func (c cluster) installedBinaryWorks(t *testing.T) {
	checkout, err := filepath.Abs("..")
	must(t, err)
	for name, script := range map[string]string{
		"an archive": `make -s -C "$1" dist DIST="$PWD" PLATFORMS="$2" && sha256sum -c sha256sums.txt &&
			mkdir bin && tar -xzf ./*.tar.gz -C bin --strip-components=1 &&
			grep -q "sha256: $(cut -d' ' -f1 sha256sums.txt)" auth-exporter.yaml && tar -tzf ./*.tar.gz "$(sed -n 's/^ *bin: //p' auth-exporter.yaml)"`,
		"a git URL": `git clone -q "file://$1" source && make -s -C source install PREFIX="$PWD" && rm -rf source`,
	} {
		script += ` && bin/kube-auth-exporter --version && bin/kube-auth-exporter check --kubeconfig "$3"`
		install := exec.CommandContext(t.Context(), "sh", "-c", script, "sh", checkout, runtime.GOOS+"/"+runtime.GOARCH, c.Kubeconfig)
		install.Dir = t.TempDir()
		output, err := install.CombinedOutput()
		if err != nil || !strings.Contains(string(output), "Verdict: OK") || strings.Contains(string(output), "version  (") {
			t.Errorf("from %s: %v\n%s", name, err, output)
		}
	}
}
