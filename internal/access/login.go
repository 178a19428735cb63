package access

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Login is what an API server made of one credential. With neither Accepted nor
// Refused, Err says why it is not known.
type Login struct {
	Accepted, Refused bool
	// User is the one that the server named, if it answered the probe with a 403.
	User string
	Err  error
}

// LogIn sends probe with the credential of visit. A token is looked up, which
// fails while the server starts or is cut off from etcd, so its 401 stands only
// if the server is not known to be unready, and refuses it again. witnesses may
// be able to read /readyz where an anonymous client is not.
func LogIn(ctx context.Context, visit *kube.IsolatedClient, probe func() error, witnesses ...*kube.Client) Login {
	err := probe()
	if apierrors.IsUnauthorized(err) && visit.HasToken() {
		if anonymous, err := visit.With(""); err == nil {
			defer anonymous.Close()
			witnesses = append(witnesses, anonymous.Client)
		}
		if err = readiness(ctx, witnesses...); !errors.Is(err, ErrNotReady) {
			err = probe()
		}
	}
	user := UserRefused(err)
	return Login{Accepted: err == nil || user != "", Refused: apierrors.IsUnauthorized(err), User: user, Err: err}
}

// UserRefused returns the user that a 403 names, or "" for one that names none,
// such as a proxy's. Only the message tells an anonymous client from one that
// lacks a permission.
func UserRefused(err error) string {
	if !apierrors.IsForbidden(err) {
		return ""
	}
	match := regexp.MustCompile(`User ("(?:[^"\\]|\\.)*") cannot `).FindStringSubmatch(err.Error())
	if match == nil {
		return ""
	}
	user, _ := strconv.Unquote(match[1])
	return user
}

var errUntold = errors.New("the API server does not say whether it is ready")

// readiness returns nil if the API server is ready. The first of clients that
// may read /readyz decides, and if none may, the error is errUntold.
func readiness(ctx context.Context, clients ...*kube.Client) error {
	for _, client := range clients {
		switch _, err := client.GetPath(ctx, "/readyz"); {
		case apierrors.IsUnauthorized(err), apierrors.IsForbidden(err), apierrors.IsNotFound(err):
		case err != nil && kube.ReasonFor(err) == report.ReasonServerError:
			return notReady(err)
		default:
			return err
		}
	}
	return errUntold
}

// notReady names the checks that a /readyz answer lists as failed.
func notReady(err error) error {
	body, _ := apierrors.StatusCause(err, metav1.CauseTypeUnexpectedServerResponse)
	var failed []string
	for line := range strings.Lines(body.Message) {
		if check, ok := strings.CutPrefix(line, "[-]"); ok {
			name, _, _ := strings.Cut(check, " ")
			failed = append(failed, name)
		}
	}
	if len(failed) == 0 {
		return ErrNotReady
	}
	return fmt.Errorf("%w (failing: %s)", ErrNotReady, strings.Join(failed, ", "))
}
