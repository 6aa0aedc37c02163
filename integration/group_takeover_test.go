package integration

import (
	"bytes"
	"fmt"
	"strconv"
	"sync"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/subjects"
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

// The wait of a hub that has died goes on in the sidecar, and competes with its successor's.
func TestGroupWaitBesideTheWaitOfAHubThatDied(t *testing.T) {
	w := newWorld(t)
	conn := w.bus()
	var waits sync.WaitGroup
	defer waits.Wait()
	for i := range 6 { // either wait may win
		name := "g" + strconv.Itoa(i)
		gate := w.gate()
		w.startGroup(name, w.jobsFile(gate.wait()))
		request := func(holder string) []byte { return fmt.Appendf(nil, `{"name":%q,"holder":%q}`, name, holder+name) }
		subject := subjects.Request("alice", "alice", codec.OpGroupWait.Name)
		check(t, conn.PublishRequest(subject, conn.NewInbox(), request("dead")))
		replies, err := conn.SubscribeSync(conn.NewInbox())
		check(t, err)
		check(t, conn.PublishRequest(subject, replies.Subject, request("next")))
		raw(t, conn, "alice.alice.session_show", "{}") // it follows both waits
		gate.open()
		waits.Go(func() {
			if answer, err := replies.NextMsg(stepTimeout); err != nil || !bytes.Contains(answer.Data, []byte(`"delivery_id"`)) {
				t.Errorf("the successor got no result of %s: %v", name, err)
			}
		})
	}
}
