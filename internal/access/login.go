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

// ForbiddenUser returns the user that a 403 names, or "" if it names none, as with a proxy's 403. Only the
// message distinguishes an anonymous client from one that lacks a permission.
func ForbiddenUser(err error) string {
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

// NotReady returns an ErrNotReady if the API server says that it is not ready, and otherwise nil.
func NotReady(ctx context.Context, clients ...*kube.Client) error {
	if err := readiness(ctx, clients...); errors.Is(err, ErrNotReady) {
		return err
	}
	return nil
}

var errReadinessUnknown = errors.New("the API server does not say whether it is ready")

// readiness returns nil if the API server is ready. The first of clients that
// may read /readyz decides, and if none may, the error is errReadinessUnknown.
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
	return errReadinessUnknown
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
