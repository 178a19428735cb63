package kube

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAPastedKubeconfigSaysWhatIsWrong(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(path, []byte("apiVersion:\u00a0v1\nkind: Config\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := loadConfig(path, ""); err == nil || !strings.Contains(err.Error(), "line 1 has a no-break space") {
		t.Errorf("got %v", err)
	}
}
