package discover

import (
	"strings"
	"testing"
)

func TestFixesFitTheHost(t *testing.T) {
	const key, conf, manifest = etc + "pki/ca.key", etc + "scheduler.conf", etc + "manifests/kube-scheduler.yaml"
	const renew = "kubeadm certs renew scheduler.conf"
	for name, test := range map[string]struct {
		files                   tree
		node, config, component string
		text                    string
		want                    bool
	}{
		"the usual file":   {files: tree{conf: "x", key: "x"}, component: "kube-scheduler", text: renew, want: true},
		"an external CA":   {files: tree{conf: "x"}, component: "kube-scheduler", text: renew},
		"another file":     {files: tree{key: "x", manifest: podWith("--kubeconfig=/certs/scheduler.conf")}, component: "kube-scheduler", text: renew},
		"the user's fix":   {files: tree{conf: "x", key: "x"}, config: "components: [{name: kube-scheduler, fix: Ours.}]", component: "kube-scheduler", text: renew},
		"a name to quote":  {files: tree{}, node: "a;b", component: kubelet, text: "system:node:'a;b'", want: true},
		"a guessed name":   {files: tree{"/etc/hostname": "n1"}, component: kubelet, text: "Caution: The name n1", want: true},
		"no name is known": {files: tree{}, component: kubelet, text: `system:node:"${NODE_NAME:?}"`, want: true},
	} {
		test.files[etc+"kubelet.conf"] = "x"
		p, _ := planHost(t, test.files.write(t), NodeOptions{Name: test.node}, test.config)
		if fix := componentOf(t, p, test.component).CredentialFixes().Renew.String(); strings.Contains(fix, test.text) != test.want {
			t.Errorf("%s: want %q to be there: %t\n%s", name, test.text, test.want, fix)
		}
	}
}
