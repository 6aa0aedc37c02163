package integration

import "testing"

// The tests of top's screens need tmux, and are in top_test.go.
func TestTopShowsAJobAndRestoresTheTerminal(t *testing.T) {
	w := newWorld(t, "TERM=xterm")
	w.ok("start", "--background", "sleep 600", "sleeper")
	p, unchanged := w.atTerminal("top")
	p.sees("sleeper")
	equal(t, unchanged(), false)
	p.types("q")
	equal(t, p.exitStatus(), 0)
	equal(t, unchanged(), true)
}
