package ids

import (
	"regexp"
	"strings"
	"sync"
)

// IsTraceparent reports whether text is a W3C trace context of a version that may be passed on.
func IsTraceparent(text string) bool {
	const (
		version0 = len("00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01")
		maxBytes = 512
	)
	if len(text) < version0 || len(text) > maxBytes {
		return false
	}
	parts := traceparentForm().FindStringSubmatch(text)
	return parts != nil && parts[1] != "ff" && (parts[1] != "00" || len(text) == version0) &&
		strings.Trim(parts[2], "0") != "" && strings.Trim(parts[3], "0") != ""
}

var traceparentForm = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}(-[!-~]*)?$`)
})

// TraceVariable carries trace context into and out of a process.
const TraceVariable = "TRACEPARENT"
