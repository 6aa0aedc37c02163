package integration

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

// leavings is what a job leaves for its owner.
type leavings struct {
	command, data, output string
	image                 []byte
}

// newLeavings returns a job whose JSON, image and output each have about size bytes.
func newLeavings(w *world, size int) leavings {
	var output strings.Builder
	for n := 1; output.Len() < size; n++ {
		fmt.Fprintf(&output, "line %d\n", n)
	}
	l := leavings{data: `{"k":7,"text":"` + strings.Repeat("d", size) + `"}`, output: output.String(), image: make([]byte, size)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(l.image)
	copy(l.image, "\x89PNG\r\n\x1a\n")
	name := strconv.Itoa(size)
	l.command = fmt.Sprintf(`cp '%s' $JOBCAR_RESULT; cp '%s' $JOBCAR_ARTIFACTS/a.png; echo '{"role":"user","content":"the brief"}' >$JOBCAR_HISTORY; cat '%s'`,
		w.write(name+".json", []byte(l.data)), w.write(name+".png", l.image), w.write(name+".txt", []byte(l.output)))
	return l
}

// wantWhole checks a result, and all that it points to.
func (l leavings) wantWhole(w *world, result codec.Result) {
	w.t.Helper()
	id := result.JobID
	equal(w.t, []string{result.Omitted, result.Structured.DataError, result.Images[0].DataError}, []string{"", "", ""})
	equal(w.t, string(result.Structured.Data) == l.data, true)
	equal(w.t, bytes.Equal(result.Images[0].Data, l.image), true)
	equal(w.t, strings.TrimSpace(w.ok("read", "agent://"+id+"/k")), "7")
	contains(w.t, w.ok("read", "history://"+id), "the brief")
	equal(w.t, w.ok("logs", id) == l.output, true)
	equal(w.t, w.ok("read", "agent://"+id+".md") == l.output, true)
	contains(w.t, reply[codec.Output](w, "output", id, "--grep", "^line 2$").Content, "line 2")
}

// destroyRunner drains a runner, and deletes its home.
func (w *world) destroyRunner() {
	w.t.Helper()
	w.ok("drain")
	eventually(w.t, "its home is gone", func() bool { return os.RemoveAll(w.home) == nil })
}

// bodyBytes returns what the stream of large bodies holds, not counting what marks a removal.
func bodyBytes(t *testing.T, operator *nats.Conn) uint64 {
	t.Helper()
	const perMessage = 256
	state := streamInfo(t, operator, subjects.BodyStream).State
	return state.Bytes - min(state.Bytes, state.Msgs*perMessage)
}

func TestResultsStayWholeWithoutTheirRunnerOrTheOldHome(t *testing.T) {
	f := newFleet(t)
	old, runner := f.member("hub", "--submit", "gpu"), f.member("runner", "--serve", "gpu")
	runner.ok("up", "--pool", "gpu", "--allow", "hub")
	operator := f.dial("operator")
	small, large := newLeavings(f.world, 500), newLeavings(f.world, 700_000)

	dead := old.finished(large.command, "--on", "runner")
	old.ok("session", "new")
	eventually(t, "there is a dead letter", func() bool { return len(old.dead()) == 1 })
	writes := streamInfo(t, operator, subjects.BodyStream).State.LastSeq
	smallID := old.finished(small.command, "--pool", "gpu")
	silent := old.finished("true", "--pool", "gpu")
	equal(t, streamInfo(t, operator, subjects.BodyStream).State.LastSeq, writes)
	largeID := old.finished(large.command, "--pool", "gpu", "--type", "task", "--agent_id", "critic")
	runner.destroyRunner()
	old.loseMachine()

	hub := f.member("hub", "--submit", "gpu")
	hub.ok("adopt", dead)
	results := hub.collect(4)
	small.wantWhole(hub, results[smallID])
	large.wantWhole(hub, results[dead])
	large.wantWhole(hub, results[largeID])
	large.wantWhole(hub, reply[codec.Result](hub, "result", "critic"))
	equal(t, hub.ok("logs", silent), "")
	equal(t, hub.get(largeID).Status, codec.Completed)
	hub.fails(codec.NotFound, "no transcript", "read", "history://"+silent)

	for id := range results {
		hub.ok("forget", id)
	}
	equal(t, bodyBytes(t, operator), 0)
}

func TestOnlyTheEndOfALongOutputIsShipped(t *testing.T) {
	f := newFleet(t)
	hub, runner := f.member("hub"), f.member("runner")
	runner.ok("up", "--allow", "hub", "--max_shipped_output", "100000")
	id := hub.finished("seq 100000", "--on", "runner")
	whole := hub.ok("logs", id) // its runner has it all
	equal(t, len(whole), 588_895)
	equal(t, hub.ok("read", "agent://"+id) == whole, true)
	equal(t, bodyBytes(t, f.dial("operator")) < 101_000, true) // the text shares the output's bytes

	runner.destroyRunner()
	out := reply[codec.Output](hub, "output", id)
	equal(t, []any{out.Lossy, out.Offset, out.Size, out.Content == whole[488_895:]}, []any{true, int64(488_895), int64(588_895), true})
	note, rest, _ := strings.Cut(hub.ok("read", "agent://"+id), "\n")
	contains(t, note, "first 488895 bytes", "max_shipped_output")
	equal(t, rest == whole[488_895:], true)
}

func TestShippingSurvivesTheRunnersCrash(t *testing.T) {
	f := newFleet(t)
	hub, runner := f.member("hub"), f.member("runner")
	runner.ok("up", "--allow", "hub")
	large := newLeavings(f.world, 900_000)
	var results []codec.Result
	for _, point := range []fault.Point{fault.PieceStored, fault.PartsShipped} {
		runner.arm(point)
		id := hub.start(large.command, "--on", "runner")
		eventually(t, "the runner has died", func() bool { return runner.fired(point) })
		runner.ok("up")
		results = append(results, hub.receives(id).Results[0])
	}
	runner.destroyRunner()
	for _, result := range results {
		large.wantWhole(hub, reply[codec.Result](hub, "result", result.JobID))
	}
	// The second tries went on with the bodies of the first.
	firstPieces := jetstream.WithSubjectFilter(subjects.Places("hub").Piece(subjects.Any, 0))
	equal(t, len(streamInfo(t, f.dial("operator"), subjects.BodyStream, firstPieces).State.Subjects), 2)
}

func TestAResultSaysWhatAFullServerRefused(t *testing.T) {
	f := newFleet(t)
	hub, runner := f.member("hub"), f.member("runner")
	hub.ok("up")
	runner.ok("up", "--allow", "hub")
	operator := f.dial("operator")
	js, err := jetstream.New(operator)
	check(t, err)
	config := streamInfo(t, operator, subjects.BodyStream).Config
	config.MaxBytes = 1 << 20
	config.Discard = jetstream.DiscardNew
	_, err = js.UpdateStream(t.Context(), config)
	check(t, err)

	large := newLeavings(f.world, 600_000)
	id := hub.finished(large.command, "--on", "runner")
	result := reply[codec.Result](hub, "result", id)
	contains(t, result.Omitted, "only its runner runner has", "its structured data", "no room")
	equal(t, string(result.Structured.Data) == large.data, true) // from the runner
	equal(t, bodyBytes(t, operator), 0)

	runner.destroyRunner()
	batch := hub.receives(id)
	contains(t, batch.Results[0].Structured.DataError, "no room", "is not there to ask")
	contains(t, string(marshal.JSON.Encode(batch.Message)), "Not kept: only its runner")
	contains(t, hub.ok("read", "history://"+id), "the brief") // it fitted in the result
}

func TestMaxStoredDropsConsumedJobsFirst(t *testing.T) {
	f := newFleet(t)
	hub, runner := f.member("hub"), f.member("runner")
	hub.ok("up", "--max_stored", "1000000")
	runner.ok("up", "--allow", "hub")
	operator := f.dial("operator")
	const prints = "head -c 300000 /dev/zero | tr '\\0' x"
	input := func(size int) string { return hub.write("input", make([]byte, size)) }

	hub.fails(codec.ResourceExhausted, "max_stored", "start", "--on", "runner", "--file", input(1_100_000), "true", "too large")
	consumed := hub.start(prints, "--on", "runner")
	hub.receives(consumed)
	pending := hub.finished(prints, "--on", "runner")
	withInput := hub.finished(prints, "--on", "runner", "--file", input(500_000))
	hub.fails(codec.ResourceExhausted, "max_stored", "start", "--on", "runner", "true", "no room")
	equal(t, len(hub.ok("logs", consumed)), 300_000) // from the runner

	// A start that the runner refuses leaves no input.
	hub.ok("forget", withInput)
	hub.fails(codec.InvalidArgument, "working_dir", "start", "--on", "runner", "--file", input(200_000), "--working_dir", "/missing", "true", "refused")
	eventually(t, "only one job's output is stored", func() bool { return bodyBytes(t, operator) <= 300_000 })
	runner.destroyRunner()
	equal(t, len(hub.ok("logs", pending)), 300_000)
	hub.fails(codec.NotFound, "max_stored", "output", consumed)
}

func TestBodiesGoWhenTheirJobExpires(t *testing.T) {
	f := newFleet(t)
	hub, runner := f.member("hub"), f.member("runner")
	hub.ok("up", "--dead_retention", "1s")
	runner.ok("up", "--allow", "hub")
	operator := f.dial("operator")
	hub.start("seq 50000", "--on", "runner", "--file", hub.write("input", make([]byte, 100_000)))
	eventually(t, "both are stored", func() bool { return streamInfo(t, operator, subjects.BodyStream).State.LastSeq >= 2 })
	eventually(t, "both are gone", func() bool { return bodyBytes(t, operator) == 0 })
}

func TestAnAbandonedShipmentIsRemoved(t *testing.T) {
	f := newFleet(t)
	hub, runner := f.member("hub"), f.member("runner")
	hub.arm(fault.ShortWaits)
	hub.ok("up", "--lost_after", "1s")
	runner.ok("up", "--allow", "hub")
	operator := f.dial("operator")
	g := f.gate()
	id := hub.start(g.wait()+"; seq 200000", "--on", "runner")
	open := g.reached()
	// Its keeper would start another sidecar, which the missing credentials prevent.
	check(t, os.Remove(f.path("fleet/runner.creds")))
	runner.arm(fault.PieceStored)
	open()
	equal(t, hub.receives(id).Results[0].Cause, codec.Lost)
	equal(t, streamInfo(t, operator, subjects.BodyStream).State.LastSeq > 0, true)
	eventually(t, "its pieces are gone", func() bool { return bodyBytes(t, operator) == 0 })
}

func TestADeadLetterTakesItsFilesToAnotherSession(t *testing.T) {
	f := newFleet(t)
	alice, runner := f.member("alice"), f.member("runner")
	runner.ok("up", "--allow", "alice")
	large := newLeavings(f.world, 100_000)
	id := alice.finished(large.command, "--on", "runner")
	alice.ok("session", "new")
	eventually(t, "there is a dead letter", func() bool { return len(alice.dead()) == 1 })
	runner.destroyRunner()

	asOperator := f.machine("bob", f.Operator)
	asOperator.ok("adopt", id, "--from", "alice")
	asOperator.ok("down")
	bob := f.member("bob")
	large.wantWhole(bob, bob.receives(id).Results[0])
	bob.ok("forget", id)
	equal(t, bodyBytes(t, f.dial("operator")), 0)
}

// TestAnyClientFetchesTheDocumentedPieces follows docs/protocol.md with the client library alone.
func TestAnyClientFetchesTheDocumentedPieces(t *testing.T) {
	f := newFleet(t)
	hub := f.member("hub")
	f.member("runner").ok("up", "--allow", "hub")
	conn := f.dial("hub")
	results, err := conn.SubscribeSync("jobcar.result.hub.>")
	check(t, err)
	check(t, conn.Flush())
	large := newLeavings(f.world, 400_000)
	id := hub.finished(large.command, "--on", "runner")
	published, err := results.NextMsg(stepTimeout)
	check(t, err)
	var message struct {
		Results []struct {
			Stored codec.Stored `json:"stored"`
		} `json:"results"`
	}
	check(t, marshal.Unpack(published.Data, &message))
	stored := message.Results[0].Stored

	var body []byte
	for n := 0; int64(len(body)) < stored.Body.Size; n++ {
		subject := fmt.Sprintf("jobcar.body.hub.hub.out.runner.%s.%s.%d", id, stored.Body.Key, n)
		pieces, err := conn.SubscribeSync(conn.NewInbox())
		check(t, err)
		request := fmt.Sprintf(`{"stream_name":"JOBCAR_BODIES","config":{"filter_subject":%q,"deliver_subject":%q,"ack_policy":"none"}}`, subject, pieces.Subject)
		_, err = conn.Request(fmt.Sprintf("$JS.API.CONSUMER.CREATE.JOBCAR_BODIES.piece%d.%s", n, subject), []byte(request), stepTimeout)
		check(t, err)
		piece, err := pieces.NextMsg(stepTimeout)
		check(t, err)
		equal(t, piece.Header.Get("Jobcar-Crc32c"), fmt.Sprintf("%08x", crc32.Checksum(piece.Data, crc32.MakeTable(crc32.Castagnoli))))
		body = append(body, piece.Data...)
	}
	equal(t, fmt.Sprintf("%x", sha256.Sum256(body)), stored.Body.SHA256)
	parts := map[string]string{}
	for _, part := range stored.Parts {
		parts[part.Name] = string(body[part.Offset:][:part.Size])
	}
	equal(t, []bool{parts[id+".json"] == large.data, parts[".output"] == large.output}, []bool{true, true})
}
