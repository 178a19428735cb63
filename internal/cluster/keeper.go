package cluster

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/utils/ptr"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/lifecycle"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// Writes are minGap apart, and up to maxGap while changes keep coming.
	minGap, maxGap = time.Second, 30 * time.Second
	// maxAttempts is how often a write is tried in a row while other replicas get in first.
	maxAttempts = 5
	// lastWrite bounds the write with which the process ends.
	lastWrite = 2 * time.Second
)

var errConflict = errors.New("another replica has written it meanwhile")

// store is a place for a Memory.
type store interface {
	fmt.Stringer
	// target is that of the result about it.
	target() string
	// read returns nil if it holds nothing.
	read(ctx context.Context) ([]byte, error)
	// write returns errConflict if it no longer holds old, which read returned last.
	write(ctx context.Context, data, old []byte) error
	pack(plain []byte) (packed []byte, fits bool)
	unpack(data []byte) (io.Reader, error)
	// setAside moves what cannot be used out of the way and says where to, or else says what to do.
	setAside() (where string, instead report.Fix)
	// remedy is the fix when it cannot be read or written.
	remedy() report.Fix
}

// memory is a process's Memory, which its observer and its keepers share.
type memory struct {
	sync.Mutex
	History
	// episodes are this process's own, and recalled those that were last read. They
	// need no lock, which is held while the API server is asked about pods.
	episodes, recalled atomic.Pointer[[]lifecycle.Episode]
}

// mark differs whenever this process has something new to store.
type mark struct {
	changes  int
	episodes *[]lifecycle.Episode
}

func (m *memory) mark() mark { return mark{m.changes, m.episodes.Load()} }

// keeper merges a store into the memory, and writes the memory back once it has changed.
type keeper struct {
	store
	memory *memory
	logger *slog.Logger
	// cluster is the UID of kube-system.
	cluster  string
	writable bool
	// isOptional is set for a store that no flag names.
	isOptional bool
	changed    chan struct{}

	// These belong to sync. merged is the hash of the content that is in the memory.
	merged  [sha256.Size]byte
	stored  []lifecycle.Episode
	hasRead bool
	saved   mark
	leftOut []string
	aside   []report.Result

	// These are under memory's lock. holds is set if the store has held a history.
	holds   bool
	results []report.Result
}

// run syncs after each change and each interval, until ctx ends. It calls notify when it has news.
func (k *keeper) run(ctx context.Context, interval time.Duration, notify func()) {
	var retry <-chan time.Time
	for gap, ticks, last := minGap, time.Tick(interval), time.Now(); ctx.Err() == nil; {
		select {
		case <-ctx.Done():
			continue
		case <-k.changed:
		case <-ticks:
		case <-retry:
		}
		hasNews, hasWritten, err := k.sync(ctx)
		if retry = nil; hasNews {
			notify()
		}
		if !hasWritten && err == nil {
			continue
		}
		if gap = min(2*gap, maxGap); time.Since(last) > gap {
			gap = minGap
		}
		if last = time.Now(); err != nil {
			retry = time.After(gap)
		}
		select {
		case <-ctx.Done():
		case <-time.After(gap):
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWrite)
	defer cancel()
	if k.isBehind() {
		_, _, _ = k.sync(ctx) // No one is left to tell.
	}
}

func (k *keeper) isBehind() bool {
	k.memory.Lock()
	defer k.memory.Unlock()
	return k.saved != k.memory.mark()
}

// sync reads the store, and writes it if the memory has changed. It has news if it has
// merged anything, or its results differ.
func (k *keeper) sync(ctx context.Context) (hasNews, hasWritten bool, err error) {
	var results []report.Result
	before := k.merged
	for range maxAttempts {
		var old []byte
		if old, results, err = k.load(ctx); results != nil {
			break
		}
		hasNews = hasNews || k.merged != before
		if hasWritten, err = k.save(ctx, old); err != nil {
			results = []report.Result{k.failure("written", err)}
		}
		if !errors.Is(err, errConflict) {
			break
		}
	}
	if results = append(results, k.aside...); k.leftOut != nil {
		results = append(results, report.Result{
			Key: exporterKey("size of the " + k.target()), Status: report.Warning, Reason: report.ReasonTooLarge,
			Message: fmt.Sprintf("The history is too large for the %s. It leaves out %s.", k, report.Join(k.leftOut)),
			Impact:  "What it leaves out is forgotten at the exporter's next restart.",
			Fix:     report.Advise("List what need not be watched under workloads.exclude, or keep the history in a --state.file, which may have 32 MiB."),
		})
	}
	k.memory.Lock()
	defer k.memory.Unlock()
	hasNews = hasNews || !slices.EqualFunc(results, k.results, func(a, b report.Result) bool { return a.Message == b.Message })
	k.results = results
	return hasNews, hasWritten, err
}

// load merges what the store holds, and returns that. With results, it must not be written.
func (k *keeper) load(ctx context.Context) (data []byte, results []report.Result, err error) {
	var found State
	data, err = k.read(ctx)
	hash := sha256.Sum256(data)
	switch {
	case err != nil && !errors.Is(err, errForeign):
		return nil, []report.Result{k.failure("read", err)}, err
	case err == nil && hash == k.merged:
		return data, nil, nil
	case err == nil && data != nil:
		var plain io.Reader
		if plain, err = k.unpack(data); err == nil {
			found, err = Decode(plain, k.cluster)
		}
	}
	if k.hasRead = true; err != nil {
		if results = k.refuse(err); results != nil {
			return nil, results, nil
		}
		data, hash = nil, sha256.Sum256(nil)
	}
	k.memory.Lock()
	defer k.memory.Unlock()
	if data != nil {
		k.memory.Merge(found.History)
	}
	k.merged, k.stored, k.holds = hash, found.Episodes, k.holds || data != nil
	if data != nil || k.memory.recalled.Load() == nil {
		k.memory.recalled.Store(&found.Episodes)
	}
	return data, nil, nil
}

// refuse deals with content that cannot be used. It returns nothing if that is out of the way.
func (k *keeper) refuse(why error) []report.Result {
	result := report.Result{
		Key: exporterKey("earlier " + k.target()), Status: report.Skipped, Reason: report.ReasonMalformed,
		Message: fmt.Sprintf("The %s cannot be used: %s.", k, report.Escape(why.Error())),
	}
	if !k.writable {
		return []report.Result{result}
	}
	where, instead := k.setAside()
	if where != "" {
		result.Message += " It was set aside as " + where + ", and the history starts anew."
		k.logger.Warn("Cannot use the stored history", "detail", result.Message)
		k.aside = []report.Result{result}
		return nil
	}
	result.Key, result.Status, result.Impact, result.Fix = exporterKey(k.target()), report.Warning, onlyInMemory, instead
	result.Message += " It is left as it is."
	return []report.Result{result}
}

const onlyInMemory = "The history is kept only in memory, so what workloads could do before is forgotten at the exporter's next restart."

func (k *keeper) failure(verb string, err error) report.Result {
	result := report.Result{
		Key: exporterKey(k.target()), Status: report.Warning, Reason: report.ReasonUnreadable,
		Message: fmt.Sprintf("The %s cannot be %s: %s.", k, verb, report.Escape(err.Error())), Impact: onlyInMemory, Fix: k.remedy(),
	}
	switch {
	case k.isOptional:
		result.Status = report.Skipped
	case !k.hasRead:
		result.Status, result.Impact = report.Unknown, "A permission that was lost before this process began goes unreported."
	}
	if errors.As(err, new(*kube.RequestError)) {
		result.Faults = report.Faults(report.APIUnavailable{})
	}
	return result
}

// save writes if the memory has changed since it last did, or the store has been emptied.
// What only another replica has changed is that one's to write.
func (k *keeper) save(ctx context.Context, old []byte) (hasWritten bool, err error) {
	k.memory.Lock()
	current, mark := State{History: k.memory.History}, k.memory.mark()
	k.memory.Unlock()
	if !k.writable || current.trusted == nil || (mark == k.saved && old != nil) {
		return false, nil
	}
	current.Episodes = lifecycle.Merge(ptr.Deref(mark.episodes, nil), k.stored)
	data, leftOut := current.Encode(k.cluster, k.pack)
	if k.leftOut = leftOut; !bytes.Equal(data, old) {
		if err := k.write(ctx, data, old); err != nil {
			return false, err
		}
		k.merged, k.stored, hasWritten = sha256.Sum256(data), current.Episodes, true
	}
	k.saved = mark
	return hasWritten, nil
}

func exporterKey(target string) report.Key {
	key := report.ExporterKey()
	key.Target = target
	return key
}
