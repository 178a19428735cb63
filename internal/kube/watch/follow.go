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
	// watchGrace is how long the server gets to end a watch whose time is up.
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
		// Do not back off on connection errors, so that a server is found as soon
		// as it is back. One that refuses or fails is asked ever less often.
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

// listAndWatch has the server end each watch after lifetime. One that outlasts
// it is stuck on the way, and its silence proves nothing, so the list is redone.
func (s *store) listAndWatch(ctx context.Context, lifetime, longestRetry time.Duration) error {
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	overdue := time.AfterFunc(math.MaxInt64, giveUp)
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

// listThenWatch turns off streamed lists. Most servers would refuse the attempt,
// and a stream has no deadline by which to tell that a server hangs.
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

// listPage drops each page's metadata, most of its bulk, before the next is read.
func (s *store) listPage(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	// With a resource version, the server may ignore the limit and send everything.
	options = metav1.ListOptions{Limit: s.pageSize, Continue: options.Continue}
	page := s.list.DeepCopyObject().(kube.List)
	if err := s.group.watcher.client.List(ctx, s.resource, "", options, page); err != nil {
		s.record(ctx, &s.listErr, err)
		if apierrors.IsResourceExpired(err) {
			// The reflector would ask for everything in one page, and take the first of ours for that.
			err = errListExpired
		}
		return nil, err
	}
	kept := &metainternal.List{ListMeta: metav1.ListMeta{ResourceVersion: page.GetResourceVersion(), Continue: page.GetContinue()}}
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

// record keeps the outcome of a request, unless it was cut short on purpose.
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
