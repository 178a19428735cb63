package needs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/snapshot"
)

const (
	stateKind = "kube-auth-exporter state file"
	// stateVersion changes only with a migration: every stored file must keep opening.
	stateVersion = 1
	maxStateSize = 32 << 20
	// partialMark is in the name of a file that is still being written.
	partialMark = ".partial-"
)

// state is the file's content. It holds roles, bindings and names, and no secret.
type state struct {
	snapshot.Header
	// Cluster is the UID of kube-system, as in a snapshot.
	Cluster  string          `json:"cluster"`
	Accounts []storedAccount `json:"accounts"`
}

type storedAccount struct {
	User string `json:"user"`
	// Named is set once a ClusterRoleBinding has named it.
	Named     bool              `json:"named,omitempty"`
	Templates map[string]uint64 `json:"templates"`
	Grants    []storedGrant     `json:"grants"`
}

// storedGrant is one that is held, unless it says when it was lost.
type storedGrant struct {
	Binding   *rbac.Binding     `json:"binding"`
	Role      *rbac.Role        `json:"role"`
	Parts     []*rbac.Role      `json:"parts,omitempty"`
	Lost      time.Time         `json:"lost,omitzero"`
	Templates map[string]uint64 `json:"templates,omitempty"`
}

// stateFile keeps a history across restarts.
type stateFile struct {
	path     string
	writable bool
	logger   *slog.Logger

	// cluster is empty until the file has been opened.
	cluster string
	// recalled is set if the file held a history, and unsaved while it lacks a change.
	recalled, unsaved bool
	// results say what keeps the file from being used, or what became of an old one.
	results []report.Result
}

// open reads the file into h, once it is known which cluster this is.
func (f *stateFile) open(ctx context.Context, client *kube.Client, h history) {
	if f.path == "" || f.cluster != "" {
		return
	}
	listing := kube.Listing{Resource: corev1.SchemeGroupVersion.WithResource("namespaces"), FieldSelector: "metadata.name=" + metav1.NamespaceSystem}
	err := kube.Each(ctx, client, listing, &metav1.PartialObjectMetadataList{}, func(namespace *metav1.PartialObjectMetadata) { f.cluster = string(namespace.UID) })
	if f.results = nil; err != nil {
		f.results = []report.Result{kube.RequestFailed(report.ExporterKey(), err)}
		return
	}
	if f.writable {
		removePartials(f.path)
	}
	stored, err := f.read()
	if errors.Is(err, fs.ErrNotExist) {
		return
	} else if err != nil {
		f.setAside(err)
		return
	}
	for _, account := range stored.Accounts {
		r := &record{Named: account.Named, Templates: account.Templates}
		for _, g := range account.Grants {
			expected := &rbac.Expected{Grant: rbac.Grant{Binding: g.Binding, Role: g.Role}, Origin: rbac.Seen, Parts: g.Parts, Lost: g.Lost}
			if g.Lost.IsZero() {
				r.Held = append(r.Held, expected)
			} else {
				r.Losses = append(r.Losses, loss{expected, g.Templates})
			}
		}
		h[account.User] = r
	}
	f.recalled = true
}

func (f *stateFile) read() (*state, error) {
	file, err := os.Open(f.path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var stored state
	if err := snapshot.Decode(file, snapshot.Header{Kind: stateKind, Version: stateVersion}, maxStateSize, &stored); err != nil {
		return nil, err
	}
	for _, account := range stored.Accounts {
		if slices.ContainsFunc(account.Grants, func(g storedGrant) bool { return g.Binding == nil || g.Role == nil || slices.Contains(g.Parts, nil) }) {
			return nil, errors.New("it is damaged: a grant lacks its binding or role")
		}
	}
	if stored.Cluster != f.cluster {
		return nil, fmt.Errorf("it is that of another cluster, whose kube-system has UID %.40q", stored.Cluster)
	}
	return &stored, nil
}

// setAside moves a file that cannot be used out of the way, or else leaves it alone for good.
func (f *stateFile) setAside(why error) {
	outcome := "It is left as it is, and no history is kept in it."
	aside := f.path + ".set-aside-" + time.Now().UTC().Format("20060102T150405.000")
	info, err := os.Lstat(f.path)
	if f.writable = f.writable && err == nil && info.Mode().IsRegular() && os.Rename(f.path, aside) == nil; f.writable {
		outcome = "It was set aside as " + aside + ", and the history starts anew."
	}
	message := fmt.Sprintf("The state file %s cannot be used: %v. %s", f.path, why, outcome)
	f.logger.Warn("Cannot use the state file", "detail", message)
	f.results = []report.Result{{Key: exporterKey("earlier state file"), Status: report.Skipped, Reason: report.ReasonMalformed, Message: message}}
}

// save writes h if it has changed. A failure is a warning until a write succeeds.
func (f *stateFile) save(h history) {
	if !f.writable || !f.unsaved || f.cluster == "" {
		return
	}
	stored := state{Header: snapshot.Header{Kind: stateKind, Version: stateVersion}, Cluster: f.cluster}
	for _, user := range slices.Sorted(maps.Keys(h)) {
		account := storedAccount{User: user, Named: h[user].Named, Templates: h[user].Templates}
		for _, e := range h[user].Held {
			account.Grants = append(account.Grants, storedGrant{Binding: e.Binding, Role: e.Role, Parts: e.Parts})
		}
		for _, l := range h[user].Losses {
			account.Grants = append(account.Grants, storedGrant{l.Binding, l.Role, l.Parts, l.Lost.UTC(), l.Templates})
		}
		stored.Accounts = append(stored.Accounts, account)
	}
	data, err := json.Marshal(stored)
	if err == nil {
		err = replaceFile(f.path, data)
	}
	key := exporterKey("state file")
	f.results = slices.DeleteFunc(f.results, func(r report.Result) bool { return r.Key == key })
	if f.unsaved = err != nil; f.unsaved {
		f.results = append(f.results, report.Result{
			Key: key, Status: report.Warning, Reason: report.ReasonUnreadable, Message: fmt.Sprintf("The state file cannot be written: %v.", err),
			Impact: "What workloads could do before is forgotten at the exporter's next restart.",
			Fix:    report.Advise("Make room for --state.file, in a directory that the exporter may write to."),
		})
	}
}

// removePartials clears away what killed processes have left. One that stays only takes room.
func removePartials(path string) {
	entries, _ := os.ReadDir(filepath.Dir(path))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), filepath.Base(path)+partialMark) {
			_ = os.Remove(filepath.Join(filepath.Dir(path), entry.Name()))
		}
	}
}

// replaceFile leaves the old file or the new one, whenever the process or the machine stops.
func replaceFile(path string, data []byte) error {
	if len(data) > maxStateSize {
		return fmt.Errorf("the history is larger than the limit of %d MiB", maxStateSize>>20)
	}
	// Replicas may share the file, so each writes under a name of its own.
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+partialMark+"*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(data)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
