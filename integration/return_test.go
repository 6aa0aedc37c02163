//go:build slow

package integration

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/sidecar/client"
)

var returnResults = flag.Int("return.results", 300, "unconsumed results of the conversation that TestReturnToAConversation goes back to")

// With -v this also says how long each step took.
func TestReturnToAConversation(t *testing.T) {
	w := newWorld(t)
	turnTo := func(conversation string) {
		began := time.Now()
		w.ok("session", "new", "--conversation", conversation)
		t.Logf("to the %s conversation: %s", conversation, time.Since(began))
	}
	// Another conversation's dead letter must outlast the removal of the rest.
	older := w.finished("true")
	turnTo("first")
	ids := w.finishJobs(*returnResults)
	turnTo("second")
	w.ok("down")
	conn := w.bus()
	readers, err := conn.SubscribeSync("$JS.API.CONSUMER.CREATE.JOBCAR_DEAD.>")
	check(t, err)
	check(t, conn.Flush())
	w.ok("up")
	turnTo("first")
	check(t, conn.Flush())
	if count, _, _ := readers.Pending(); count > 20 {
		t.Errorf("the dead letters were read in %d scans", count)
	}

	turnTo("second")
	turnTo("first")
	c := w.client()
	var got []string
	began := time.Now()
	for len(got) < len(ids) {
		batch, err := client.Call(t.Context(), c, codec.OpInbox, codec.InboxParams{})
		check(t, err)
		equal(t, batch.Empty(), false)
		_, err = client.Call(t.Context(), c, codec.OpAck, codec.AckParams{DeliveryID: batch.DeliveryID})
		check(t, err)
		got = append(got, jobsOf(*batch)...)
	}
	t.Logf("consuming them: %s", time.Since(began))
	equal(t, slices.Sorted(slices.Values(got)), ids)
	w.inboxIsEmpty()
	equal(t, w.dead(), map[string]codec.Reason{older: codec.StaleEpoch})
}

// On a fleet the dead letters are removed one by one, after the call has returned.
func TestLeavingAgainWhileLettersAreBeingRemoved(t *testing.T) {
	w := newFleet(t).member("alice")
	w.ok("session", "new", "--conversation", "first")
	ids := w.finishJobs(300)
	for _, conversation := range []string{"second", "first", "second", "first"} {
		w.ok("session", "new", "--conversation", conversation)
	}
	w.receivesEachOnce(ids)
	equal(t, w.dead(), map[string]codec.Reason{})
}
