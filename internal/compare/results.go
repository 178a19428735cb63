package compare

import (
	"fmt"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func keyOf(check, component, target string) report.Key {
	return report.Key{Check: check, Component: component, Target: target}
}

func okResult(key report.Key, message string) report.Result {
	return report.Result{Key: key, Status: report.OK, Message: message}
}

func advise(format string, args ...any) report.Fix {
	return report.Advise(fmt.Sprintf(format, args...))
}
