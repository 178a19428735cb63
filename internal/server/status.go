package server

import (
	"io"
	"io/fs"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/docs/runbooks"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/render"
)

const (
	statusPath   = "/status"
	runbooksPath = "/runbooks/"
	plainText    = "text/plain; charset=utf-8"
)

// pagePath matches the end of the path of a status page or a runbook.
var pagePath = regexp.MustCompile(`/(status(/|\.json|\.txt)?|runbooks/[^/]+)$`)

func (o Options) routeStatus(mux *http.ServeMux) {
	mux.HandleFunc("GET "+statusPath, func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		filter := render.ParseFilter(query.Get("q"), query.Get("status"))
		o.serveStatus(w, r, "text/html; charset=utf-8", func(w io.Writer, live render.Live) error {
			return render.StatusPage(w, live, filter)
		})
	})
	mux.HandleFunc("GET "+statusPath+".json", func(w http.ResponseWriter, r *http.Request) {
		o.serveStatus(w, r, "application/json", render.StatusJSON)
	})
	mux.HandleFunc("GET "+statusPath+".txt", func(w http.ResponseWriter, r *http.Request) {
		only := render.Selection{ID: r.URL.Query().Get("id"), Component: r.URL.Query().Get("component")}
		o.serveStatus(w, r, plainText, func(w io.Writer, live render.Live) error {
			return render.StatusText(w, live, only)
		})
	})
	mux.HandleFunc("GET "+exactly(statusPath+"/"), func(w http.ResponseWriter, _ *http.Request) {
		// http.Redirect would make the address absolute, and lose a proxy's prefix.
		w.Header().Set("Location", ".."+statusPath)
		w.WriteHeader(http.StatusFound)
	})
}

// serveProblem serves the one problem that an alert's command asks for by its id.
func (o Options) serveProblem(w http.ResponseWriter, r *http.Request) {
	if !r.URL.Query().Has("id") {
		http.Error(w, "This address serves only /status.txt?id=ID. "+
			"The full status page is on the node's loopback address.", http.StatusNotFound)
		return
	}
	o.serveStatus(w, r, plainText, func(w io.Writer, live render.Live) error {
		return render.ProblemText(w, live, r.URL.Query().Get("id"))
	})
}

func (o Options) serveStatus(
	w http.ResponseWriter, r *http.Request, contentType string, write func(io.Writer, render.Live) error,
) {
	// A report from before the end of the first round could look healthy when it is not.
	if !o.Ready() {
		o.serveReady(w, r)
		return
	}
	live := render.Live{Report: o.Report(), Now: time.Now()}
	if o.ReloadError != nil {
		live.ReloadError = o.ReloadError()
	}
	setHeaders(w, contentType)
	if err := write(w, live); err != nil {
		o.Logger.Debug("Cannot send the status page", "err", err)
	}
}

func serveRunbook(w http.ResponseWriter, r *http.Request) {
	text, err := fs.ReadFile(runbooks.Files, strings.TrimSuffix(r.PathValue("alert"), ".md")+".md")
	if err != nil {
		http.Error(w, "No alert has that name. The runbook README lists them.", http.StatusNotFound)
		return
	}
	setHeaders(w, plainText)
	_, _ = w.Write(text) // An error only means that the client has gone.
}

func setHeaders(w http.ResponseWriter, contentType string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Security-Policy", render.PagePolicy())
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
}

// underAnyPrefix also serves the status page and the runbooks behind a proxy that does not strip its path prefix.
func underAnyPrefix(mux *http.ServeMux) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, pattern := mux.Handler(r); pattern == "" {
			if page := pagePath.FindString(r.URL.Path); page != "" {
				r = withPath(r, page)
			}
		}
		mux.ServeHTTP(w, r)
	})
}

func withPath(r *http.Request, path string) *http.Request {
	r = r.Clone(r.Context())
	r.URL.Path, r.URL.RawPath = path, ""
	return r
}
