package proc

import "time"

// WithTimerSlack runs spawn. macOS coalesces timers by itself.
func WithTimerSlack(_ time.Duration, spawn func()) { spawn() }

// SetTimerSlack does nothing: only Linux has timer slack.
func SetTimerSlack(time.Duration) {}
