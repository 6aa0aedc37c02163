package integration

import (
	"testing"

	"github.com/jobcar/jobcar/codec"
)

// TestAgentsQuirks has ways in which real agents differ, with the timing that is worst for jobcar.
func TestAgentsQuirks(t *testing.T) {
	w := newWorld(t)
	w.withScriptedAgent("--agent", "quirky="+helper("scripted-acp")+" mode-as-option late-banner gives-up")
	equal(t, w.runAgent("mode", "--agent", "quirky").Result, "ask")

	r := w.runAgent("next went on\nrun true", "--agent", "quirky")
	equal(t, []any{r.Status, r.Result, len(r.Refused)}, []any{codec.Completed, "went on", 1})
	equal(t, w.runAgent("stop cancelled", "--agent", "quirky").Cause, codec.AgentFailed)
}
