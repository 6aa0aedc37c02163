package integration

import "testing"

func TestPauseShowsNoPartOfASecret(t *testing.T) {
	w := newWorld(t)
	id := w.finished(`printf %s "${KEY:0:2}"; sleep 2; echo "${KEY:2}"`, "--secret", "KEY="+secretValue)
	equal(t, w.ok("logs", id), "***\n")
}
