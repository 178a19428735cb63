//go:build e2e

package e2e

import (
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func productVersion(t *testing.T) string {
	t.Helper()
	return strings.TrimSpace(readFile(t, "../VERSION"))
}

// Each script leaves bin/kube-auth-exporter, and in VERSION the version of its source.
const (
	installFromArchive = `
		make -s -C "$CHECKOUT" dist DIST="$PWD" PLATFORMS="$OS/$ARCH" DIST_URL=https://files.example
		cp "$CHECKOUT/VERSION" .
		version=$(cat VERSION)
		name=kube-auth-exporter-$version.$OS-$ARCH
		sha256sum "$name.cdx.json" "$name.tar.gz" "kube-auth-exporter-$version.tgz" | diff - sha256sums.txt

		grep -q "version: v$version$" auth-exporter.yaml
		grep -q "uri: https://files.example/$name.tar.gz$" auth-exporter.yaml
		grep -q "sha256: $(sha256sum "$name.tar.gz" | cut -d' ' -f1)$" auth-exporter.yaml
		tar -tzf "$name.tar.gz" "$(sed -n 's/^[ -]*bin: //p' auth-exporter.yaml)"
		grep -q pkg:golang/k8s.io/client-go@ "$name.cdx.json"

		"$CHECKOUT/.tools/bin/helm" template "kube-auth-exporter-$version.tgz" --kube-version 1.34.0 >packaged.yaml
		grep -q "image: \"kube-auth-exporter:$version\"" packaged.yaml

		mkdir bin
		tar -xzf "$name.tar.gz" -C bin --strip-components=1`
	installFromGit = `
		git clone -q --depth=1 "file://$CHECKOUT" source
		make -s -C source install PREFIX="$PWD"
		cp source/VERSION .
		rm -rf source`
)

func (c cluster) installedBinaryWorks(t *testing.T) {
	checkout, err := filepath.Abs("..")
	must(t, err)
	for source, script := range map[string]string{"an archive": installFromArchive, "a git URL": installFromGit} {
		dir := t.TempDir()
		run := func(program string, args ...string) string {
			t.Helper()
			cmd := exec.CommandContext(t.Context(), program, args...)
			cmd.Dir = dir
			cmd.Env = append(cmd.Environ(), "CHECKOUT="+checkout, "OS="+runtime.GOOS, "ARCH="+runtime.GOARCH)
			output, err := cmd.CombinedOutput()
			if err != nil {
				t.Fatalf("from %s: %v\n%s", source, err, output)
			}
			return string(output)
		}
		run("sh", "-exc", script)

		version := strings.TrimSpace(readFile(t, filepath.Join(dir, "VERSION")))
		for _, step := range []struct {
			args []string
			want string
		}{
			{[]string{"--version"}, "version " + version + " ("},
			{[]string{"check", "--kubeconfig", c.Kubeconfig}, "Verdict: OK"},
			{[]string{"check", "--scope=node", "--host.root=" + c.HostRoot}, "Verdict: OK"},
			// A healthy verdict alone would not show that the node's files were read.
			{[]string{"check", "--scope=node", "--host.root=" + c.HostRoot, "--output=json"}, "pki/apiserver.crt"},
		} {
			output := run(filepath.Join(dir, "bin/kube-auth-exporter"), step.args...)
			if !strings.Contains(output, step.want) {
				t.Errorf("from %s: %q does not say %q:\n%s", source, step.args, step.want, output)
			}
		}
	}
}
