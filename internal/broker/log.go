package broker

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
)

// serverLog keeps the server's warnings, and spots those after which it can no
// longer store or read. The log is the only place where an embedded server says so.
type serverLog struct {
	log    *slog.Logger
	latest atomic.Pointer[string]
	failed chan error
}

var storeFailures = []string{"critical write error", "will be disabled", "disabling jetstream", "malformed or corrupt"}

func newServerLog(log *slog.Logger) *serverLog {
	return &serverLog{log: log, failed: make(chan error, 1)}
}

func (l *serverLog) last() error {
	if text := l.latest.Load(); text != nil {
		return errors.New(strings.TrimSpace(*text))
	}
	return errors.New("it gave no reason")
}

func (l *serverLog) Warnf(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	l.latest.Store(&text)
	l.log.Warn(text)
	for _, sign := range storeFailures {
		if strings.Contains(strings.ToLower(text), sign) {
			select {
			case l.failed <- errors.New(text):
			default:
			}
		}
	}
}

func (l *serverLog) Errorf(format string, args ...any) { l.Warnf(format, args...) }
func (l *serverLog) Fatalf(format string, args ...any) { l.Warnf(format, args...) }
func (*serverLog) Noticef(string, ...any)              {}
func (*serverLog) Debugf(string, ...any)               {}
func (*serverLog) Tracef(string, ...any)               {}
