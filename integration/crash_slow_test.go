//go:build slow

package integration

import (
	"testing"

	"github.com/jobcar/jobcar/internal/fault"
)

func TestDeathAtEveryStepInOtherWays(t *testing.T) {
	t.Parallel()
	dieAt(t, "later", runPoints)
	dieAt(t, "queued", runPoints, deliveryPoints)
}

func TestCheckerNoticesAMissingGuard(t *testing.T) {
	for guard, symptom := range map[fault.Guard]string{fault.Deduplication: repeated, fault.EpochFence: misdelivered} {
		t.Run(string(guard), func(t *testing.T) {
			verdict := homeChaos(t, guard).run(400, 14)
			t.Log(verdict)
			equal(t, len(verdict.faults[symptom]) > 0, true)
		})
	}
}
