package watch

import (
	"context"
	"errors"
	"math"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
	"k8s.io/klog/v2"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	minRetry = 500 * time.Millisecond
	maxRetry = 30 * time.Second
	// A watch lasts an interval, within these bounds.
	minWatch = 3 * time.Second
	maxWatch = 5 * time.Minute
	// watchGrace is how long past its timeout the server may take to end a watch.
	watchGrace = 5 * time.Second
)

var errListExpired = errors.New("the list expired between two pages")

// follow lists and watches until ctx ends.
func (s *store) follow(ctx context.Context, interval time.Duration) {
	// The watcher logs a failure once, where the reflector would log each attempt.
	ctx = klog.NewContext(ctx, klog.Logger{})
	longestRetry := min(max(interval/2, minRetry), maxRetry)
	for delay := minRetry; ; delay = min(delay*3/2, longestRetry) {
		started := time.Now()
		err := s.listAndWatch(ctx, min(max(interval, minWatch), maxWatch), longestRetry)
		// Do not back off on connection errors, so that a server is found as soon as it is back. Back off from a
		// server that refuses or fails.
		if kube.ReasonFor(err) == report.ReasonUnreachable || time.Since(started) > maxRetry {
			delay = minRetry
		}
		pause := wait.Jitter(delay, 0.2)
		if s.isUnserved(err) {
			pause = interval
		}
		if !sleep(ctx, pause) {
			return
		}
	}
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-ctx.Done():
		return false
	}
}

// listAndWatch asks the server to end each watch after lifetime. A watch that lasts longer is stuck and may be
// missing events, so it is cancelled, and the caller lists again.
func (s *store) listAndWatch(ctx context.Context, lifetime, longestRetry time.Duration) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	overdue := time.AfterFunc(math.MaxInt64, cancel)
	defer overdue.Stop()
	source := listThenWatch{&cache.ListWatch{
		ListWithContextFunc: s.listPage,
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (apiwatch.Interface, error) {
			options.TimeoutSeconds = new(int64(lifetime.Seconds()))
			overdue.Reset(lifetime + watchGrace)
			events, err := s.watch(ctx, options)
			// The reflector itself retries a throttled watch, and ignores Retry-After.
			if seconds, asked := apierrors.SuggestsClientDelay(err); asked {
				sleep(ctx, min(time.Duration(seconds)*time.Second, longestRetry))
			}
			return events, err
		},
	}}
	return cache.NewReflectorWithOptions(source, s.object, s, cache.ReflectorOptions{
		Name:    s.resource.Resource,
		Backoff: &wait.Backoff{Duration: minRetry, Jitter: 1},
	}).ListAndWatchWithContext(ctx)
}

// listThenWatch turns off streamed lists. Most servers would refuse the attempt, and a stream has no deadline
// that would reveal a hung server.
type listThenWatch struct{ *cache.ListWatch }

func (listThenWatch) IsWatchListSemanticsUnSupported() bool { return true }

func (s *store) load(ctx context.Context) error {
	var objects []any
	pages := pager.ListPager{PageFn: s.listPage}
	err := pages.EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		objects = append(objects, object)
		return nil
	})
	if err != nil {
		return err
	}
	return s.Replace(objects, "")
}

// listPage strips each page's objects before the next page is read, since metadata is most of their size.
func (s *store) listPage(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	// With a resource version, the server may ignore the limit and send everything.
	options = metav1.ListOptions{Limit: s.pageSize, Continue: options.Continue}
	page := s.list.DeepCopyObject().(kube.List)
	if err := s.group.watcher.client.List(ctx, s.resource, "", options, page); err != nil {
		s.record(ctx, &s.listErr, err)
		if apierrors.IsResourceExpired(err) {
			// On this error the reflector would ask for everything in one page, and mistake our first page for that.
			err = errListExpired
		}
		return nil, err
	}
	kept := &metainternal.List{}
	kept.ResourceVersion, kept.Continue = page.GetResourceVersion(), page.GetContinue()
	return kept, meta.EachListItem(page, func(object runtime.Object) error {
		kept.Items = append(kept.Items, s.strip(object))
		return nil
	})
}

func (s *store) watch(ctx context.Context, options metav1.ListOptions) (apiwatch.Interface, error) {
	options.Watch = true
	events, err := s.group.watcher.client.Request(http.MethodGet, s.resource, "").
		VersionedParams(&options, metav1.ParameterCodec).
		Watch(ctx)
	if err != nil {
		err = &kube.RequestError{Need: s.need("watch"), Err: err}
	}
	s.record(ctx, &s.watchErr, err)
	return events, err
}

// record stores the outcome of a request in field, unless the request was cancelled.
func (s *store) record(ctx context.Context, field *error, err error) {
	if errors.Is(ctx.Err(), context.Canceled) {
		return
	}
	s.group.update(func() bool {
		*field = err
		return false
	})
}

func (s *store) need(verb string) report.Request {
	return report.Request{Verb: verb, APIGroup: s.resource.Group, Resource: s.resource.Resource}
}
