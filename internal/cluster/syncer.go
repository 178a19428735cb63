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
	// maxAttempts limits the consecutive attempts to write while other replicas keep writing first.
	maxAttempts = 5
	// lastWriteTimeout limits the write at shutdown.
	lastWriteTimeout = 2 * time.Second
)

var errConflict = errors.New("another replica has written it meanwhile")

// store is where a State is kept: a file or a ConfigMap.
type store interface {
	fmt.Stringer
	// target returns the target of results about the store.
	target() string
	// read returns nil if the store is empty.
	read(ctx context.Context) ([]byte, error)
	// write returns errConflict if the store no longer holds old, which is what read last returned.
	write(ctx context.Context, data, old []byte) error
	pack(plain []byte) (packed []byte, fits bool)
	unpack(data []byte) (io.Reader, error)
	// setAside moves unusable content out of the way and returns its new place. If it cannot, it returns advice.
	setAside() (where string, instead report.Fix)
	// accessFix returns the fix for a store that cannot be read or written.
	accessFix() report.Fix
}

// sharedState is the state in memory, which Run updates and the syncers load and store.
type sharedState struct {
	sync.Mutex
	History
	// episodes are this process's own, and loadedEpisodes were last read from a store. They are atomic because
	// the lock is held during requests for pods, and their users must not wait for the API server.
	episodes, loadedEpisodes atomic.Pointer[[]lifecycle.Episode]
}

// revision changes whenever this process has something new to store.
type revision struct {
	changes  int
	episodes *[]lifecycle.Episode
}

func (s *sharedState) revision() revision { return revision{s.changes, s.episodes.Load()} }

// syncer merges a store into the shared state, and writes that state back when it changes.
type syncer struct {
	store
	shared *sharedState
	logger *slog.Logger
	// cluster is the UID of kube-system.
	cluster  string
	writable bool
	// isOptional is set for a store that no flag names.
	isOptional bool
	changed    chan struct{}

	// Only sync uses these fields. merged is the hash of the content that was last merged or written.
	merged  [sha256.Size]byte
	stored  []lifecycle.Episode
	hasRead bool
	saved   revision
	leftOut []string
	aside   []report.Result

	// The lock of shared guards these fields. hadHistory is set once the store has held a history.
	hadHistory bool
	results    []report.Result
}

// run syncs after each change and each interval, until ctx ends. It calls notify when the view must be
// rebuilt.
func (s *syncer) run(ctx context.Context, interval time.Duration, notify func()) {
	var retry <-chan time.Time
	for gap, ticks, last := minGap, time.Tick(interval), time.Now(); ctx.Err() == nil; {
		select {
		case <-ctx.Done():
			continue
		case <-s.changed:
		case <-ticks:
		case <-retry:
		}
		isViewStale, hasWritten, err := s.sync(ctx)
		retry = nil
		if isViewStale {
			notify()
		}
		if !hasWritten && err == nil {
			continue
		}
		if gap = min(2*gap, maxGap); time.Since(last) > gap {
			gap = minGap
		}
		last = time.Now()
		if err != nil {
			retry = time.After(gap)
		}
		select {
		case <-ctx.Done():
		case <-time.After(gap):
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWriteTimeout)
	defer cancel()
	if s.isBehind() {
		_, _, _ = s.sync(ctx) // The process is exiting, so a failure cannot be reported.
	}
}

func (s *syncer) isBehind() bool {
	s.shared.Lock()
	defer s.shared.Unlock()
	return s.saved != s.shared.revision()
}

// sync reads the store, and writes it if the shared state has changed. isViewStale is set if it merged
// anything, or its results have changed.
func (s *syncer) sync(ctx context.Context) (isViewStale, hasWritten bool, err error) {
	var results []report.Result
	before := s.merged
	for range maxAttempts {
		var old []byte
		if old, results, err = s.load(ctx); results != nil {
			break
		}
		isViewStale = isViewStale || s.merged != before
		if hasWritten, err = s.save(ctx, old); err != nil {
			results = []report.Result{s.failure("written", err)}
		}
		if !errors.Is(err, errConflict) {
			break
		}
	}
	results = append(results, s.aside...)
	if s.leftOut != nil {
		results = append(results, report.Result{
			Key: exporterKey("size of the " + s.target()), Status: report.Warning, Reason: report.ReasonTooLarge,
			Message: fmt.Sprintf("The history is too large for the %s. It leaves out %s.", s, report.Join(s.leftOut)),
			Impact:  "What is left out is lost at the exporter's next restart.",
			Fix: report.Advise("List what need not be watched under workloads.exclude, " +
				"or keep the history in a --state.file, which may have 32 MiB."),
		})
	}
	s.shared.Lock()
	defer s.shared.Unlock()
	sameMessage := func(a, b report.Result) bool { return a.Message == b.Message }
	isViewStale = isViewStale || !slices.EqualFunc(results, s.results, sameMessage)
	s.results = results
	return isViewStale, hasWritten, err
}

// load merges the store's content and returns it. If it also returns results, the store must not be written.
func (s *syncer) load(ctx context.Context) (data []byte, results []report.Result, err error) {
	var found State
	data, err = s.read(ctx)
	hash := sha256.Sum256(data)
	switch {
	case err != nil && !errors.Is(err, errForeign):
		return nil, []report.Result{s.failure("read", err)}, err
	case err == nil && hash == s.merged:
		return data, nil, nil
	case err == nil && data != nil:
		var plain io.Reader
		if plain, err = s.unpack(data); err == nil {
			found, err = Decode(plain, s.cluster)
		}
	}
	s.hasRead = true
	if err != nil {
		if results = s.handleUnusable(err); results != nil {
			return nil, results, nil
		}
		data, hash = nil, sha256.Sum256(nil)
	}
	s.shared.Lock()
	defer s.shared.Unlock()
	if data != nil {
		s.shared.Merge(found.History)
	}
	s.merged, s.stored, s.hadHistory = hash, found.Episodes, s.hadHistory || data != nil
	if data != nil || s.shared.loadedEpisodes.Load() == nil {
		s.shared.loadedEpisodes.Store(&found.Episodes)
	}
	return data, nil, nil
}

// handleUnusable tries to set aside content that cannot be used. It returns nil if the store may now be
// written.
func (s *syncer) handleUnusable(why error) []report.Result {
	result := report.Result{
		Key: exporterKey("earlier " + s.target()), Status: report.Skipped, Reason: report.ReasonMalformed,
		Message: fmt.Sprintf("The %s cannot be used: %s.", s, report.Escape(why.Error())),
	}
	if !s.writable {
		return []report.Result{result}
	}
	where, instead := s.setAside()
	if where != "" {
		result.Message += " It was set aside as " + where + ", and the history starts anew."
		s.logger.Warn("Cannot use the stored history", "detail", result.Message)
		s.aside = []report.Result{result}
		return nil
	}
	result.Key, result.Status = exporterKey(s.target()), report.Warning
	result.Impact, result.Fix = onlyInMemory, instead
	result.Message += " It is left as it is."
	return []report.Result{result}
}

const onlyInMemory = "The history is kept only in memory, " +
	"so the record of workloads' earlier permissions is lost at the exporter's next restart."

func (s *syncer) failure(verb string, err error) report.Result {
	result := report.Result{
		Key: exporterKey(s.target()), Status: report.Warning, Reason: report.ReasonUnreadable,
		Message: fmt.Sprintf("The %s cannot be %s: %s.", s, verb, report.Escape(err.Error())),
		Impact:  onlyInMemory, Fix: s.accessFix(),
	}
	switch {
	case s.isOptional:
		result.Status = report.Skipped
	case !s.hasRead:
		result.Status = report.Unknown
		result.Impact = "A permission that was lost before this process began goes unreported."
	}
	if errors.As(err, new(*kube.RequestError)) {
		result.Faults = report.Faults(report.APIUnavailable{})
	}
	return result
}

// save writes if this process has changed the state since its last write, or the store has been emptied. Each
// replica writes its own changes, so merging alone causes no write.
func (s *syncer) save(ctx context.Context, old []byte) (hasWritten bool, err error) {
	s.shared.Lock()
	current, latest := State{History: s.shared.History}, s.shared.revision()
	s.shared.Unlock()
	if !s.writable || current.trusted == nil || (latest == s.saved && old != nil) {
		return false, nil
	}
	current.Episodes = lifecycle.Merge(ptr.Deref(latest.episodes, nil), s.stored)
	data, leftOut := current.Encode(s.cluster, s.pack)
	s.leftOut = leftOut
	if !bytes.Equal(data, old) {
		if err := s.write(ctx, data, old); err != nil {
			return false, err
		}
		s.merged, s.stored, hasWritten = sha256.Sum256(data), current.Episodes, true
	}
	s.saved = latest
	return hasWritten, nil
}

func exporterKey(target string) report.Key {
	key := report.ExporterKey()
	key.Target = target
	return key
}
