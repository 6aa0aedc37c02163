package integration

import (
	"testing"

	"github.com/jobcar/jobcar/codec"
)

func TestInboxLimitAndReject(t *testing.T) {
	w := newWorld(t)
	good, poison, last := w.finished("true"), w.finished("true"), w.finished("true")
	batch := w.inbox("--limit", "2", "--manual_ack")
	equal(t, jobsOf(batch), []string{good, poison})
	equal(t, batch.More, true)

	w.fails(codec.InvalidArgument, "not in the batch", "ack", batch.DeliveryID, "--reject", last)
	equal(t, reply[codec.AckReply](w, "ack", batch.DeliveryID, "--reject", poison).Consumed, true)
	equal(t, reply[codec.AckReply](w, "ack", batch.DeliveryID, "--reject", poison).Consumed, false)
	w.fails(codec.InvalidArgument, "has been consumed", "ack", batch.DeliveryID, "--reject", good)
	w.kill("sidecar")
	equal(t, w.dead(), map[string]codec.Reason{poison: codec.Rejected})
	w.receives(last)
	w.inboxIsEmpty()

	// It can be adopted, and rejected again.
	w.ok("adopt", poison)
	batch = w.inbox("--manual_ack")
	equal(t, jobsOf(batch), []string{poison})
	w.ok("ack", batch.DeliveryID, "--reject", poison)
	equal(t, w.dead(), map[string]codec.Reason{poison: codec.Rejected})
	w.ok("adopt", poison)
	w.receives(poison)
	equal(t, w.dead(), map[string]codec.Reason{})
}

func TestTwoWorkflowsShareAHub(t *testing.T) {
	w := newWorld(t)
	tell := func(text string, then gate) string {
		return `jobcar hub send --to "$JOBCAR_PARENT" --message ` + text + " >/dev/null; " + then.wait()
	}
	gates := []gate{w.gate(), w.gate(), w.gate()}
	first := w.start(tell("first", gates[0]))
	openFirst := gates[0].reached()
	second := w.start(tell("second", gates[1]))
	openSecond := gates[1].reached()
	member := w.startGroup("g", w.jobsFile(tell("member", gates[2])))[0]
	openMember := gates[2].reached()
	onlyMessage := func(messages []codec.Message) string {
		t.Helper()
		equal(t, len(messages), 1)
		return messages[0].Text
	}

	// The first workflow never acknowledges.
	equal(t, onlyMessage(reply[codec.HubWaitReply](w, "hub", "wait", first, "--manual_ack").Messages), "first")
	openFirst()
	w.awaitEnd(first)

	early := reply[codec.GroupWaitReply](w, "group", "wait", "g")
	equal(t, onlyMessage(early.Messages), "member")
	equal(t, early.Done || early.TimedOut, false)
	equal(t, onlyMessage(reply[codec.HubWaitReply](w, "hub", "wait", second).Messages), "second")
	openSecond()
	openMember()
	equal(t, idsOfResults(reply[codec.HubWaitReply](w, "hub", "wait", second).Results), []string{second})
	_, results := w.waitGroup("g")
	equal(t, idsOfResults(results), []string{member})

	equal(t, onlyMessage(w.inbox().Messages), "first")
	w.receives(first)
}
