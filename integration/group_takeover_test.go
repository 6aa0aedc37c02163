package integration

import (
	"testing"

	"github.com/jobcar/jobcar/codec"
)

// A hub on NATS that has died with a batch counts as present for a few seconds. Its successor
// must not be told meanwhile that it has had all the results.
func TestGroupWaitGetsTheBatchOfAHubThatDied(t *testing.T) {
	w := newWorld(t)
	ids := w.startGroup("g", w.jobsFile("true", "true"))
	conn := w.bus()
	wait := func(holder string) codec.GroupWaitReply {
		return decode[codec.GroupWaitReply](t, raw(t, conn, "alice.alice.group_wait", `{"name":"g","limit":1,"holder":%q}`, holder))
	}
	abandoned := wait("dead")
	got := map[string]bool{}
	for more := true; more; {
		batch := wait("next")
		got[batch.Results[0].JobID] = batch.Redelivered
		w.ok("ack", batch.DeliveryID)
		more = batch.More
	}
	first := abandoned.Results[0].JobID
	equal(t, got, map[string]bool{ids[0]: ids[0] == first, ids[1]: ids[1] == first})
}
