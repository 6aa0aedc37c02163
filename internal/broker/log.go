package broker

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
)

// serverLog passes on the server's warnings, and recognises those that mean that
// its store has failed. An embedded server reports such a failure only in its log.
type serverLog struct {
	log    *slog.Logger
	latest atomic.Pointer[string]
	failed chan error // receives the first store failure
}

// storeFailures are phrases from the server's messages, in lower case.
var storeFailures = []string{"critical write error", "will be disabled", "disabling jetstream", "malformed or corrupt"}

func newServerLog(log *slog.Logger) *serverLog {
	return &serverLog{log: log, failed: make(chan error, 1)}
}

// last returns the latest warning, as an error.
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
	for _, phrase := range storeFailures {
		if strings.Contains(strings.ToLower(text), phrase) {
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
