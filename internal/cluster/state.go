package cluster

import (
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

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/stored"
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
	stored.Header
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
	// recalled is set if the file held a history.
	recalled bool
	// results say what keeps the file from being used, or what became of an old one.
	results []report.Result
}

// open reads the file into h, once it is known which cluster this is.
func (f *stateFile) open(o Objects, h *History) {
	if f.path == "" || f.cluster != "" {
		return
	}
	if f.results = nil; o.NamespacesErr != nil {
		f.results = []report.Result{kube.RequestFailed(report.ExporterKey(), o.NamespacesErr)}
		return
	}
	if f.cluster = o.Namespaces["kube-system"].UID; f.writable {
		removePartials(f.path)
	}
	content, err := f.read()
	if errors.Is(err, fs.ErrNotExist) {
		return
	} else if err != nil {
		f.setAside(err)
		return
	}
	var held []*rbac.Expected
	h.records = map[string]*record{}
	for _, account := range content.Accounts {
		r := &record{named: account.Named, templates: account.Templates}
		for _, g := range account.Grants {
			seen := &rbac.Expected{Grant: rbac.Grant{Binding: g.Binding, Role: g.Role}, Parts: g.Parts, Lost: g.Lost}
			if seen.Evidence = report.Seen; g.Lost.IsZero() {
				held, r.counted = append(held, seen), append(r.counted, g.Binding.Namespace)
			} else {
				r.losses = append(r.losses, loss{seen, g.Templates})
			}
		}
		r.counted = slices.Compact(r.counted)
		h.records[account.User] = r
	}
	h.policy, f.recalled = rbac.PolicyOf(held), true
}

func (f *stateFile) read() (*state, error) {
	file, err := os.Open(f.path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var content state
	if err := stored.Decode(file, stored.Header{Kind: stateKind, Version: stateVersion}, maxStateSize, &content); err != nil {
		return nil, err
	}
	for _, account := range content.Accounts {
		if slices.ContainsFunc(account.Grants, func(g storedGrant) bool { return g.Binding == nil || g.Role == nil || slices.Contains(g.Parts, nil) }) {
			return nil, errors.New("it is damaged: a grant lacks its binding or role")
		}
	}
	if content.Cluster != f.cluster {
		return nil, fmt.Errorf("it is that of another cluster, whose kube-system has UID %.40q", content.Cluster)
	}
	return &content, nil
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
func (f *stateFile) save(h *History) {
	if !f.writable || !h.unsaved || f.cluster == "" {
		return
	}
	content := state{Header: stored.Header{Kind: stateKind, Version: stateVersion}, Cluster: f.cluster}
	for _, user := range slices.Sorted(maps.Keys(h.records)) {
		r := h.records[user]
		account := storedAccount{User: user, Named: r.named, Templates: r.templates}
		for _, g := range h.policy.GrantsIn(r.counted, rbac.Subject{User: user}.LoggedIn()) {
			if g.Role != nil {
				account.Grants = append(account.Grants, storedGrant{Binding: g.Binding, Role: g.Role, Parts: h.policy.PartsOf(g.Role)})
			}
		}
		for _, l := range r.losses {
			account.Grants = append(account.Grants, storedGrant{l.Binding, l.Role, l.Parts, l.Lost.UTC(), l.templates})
		}
		content.Accounts = append(content.Accounts, account)
	}
	data, err := json.Marshal(content)
	if err == nil {
		err = replaceFile(f.path, data)
	}
	key := exporterKey("state file")
	f.results = slices.DeleteFunc(slices.Clone(f.results), func(r report.Result) bool { return r.Key == key })
	if h.unsaved = err != nil; h.unsaved {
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

func exporterKey(target string) report.Key {
	key := report.ExporterKey()
	key.Target = target
	return key
}
