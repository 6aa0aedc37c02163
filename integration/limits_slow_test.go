//go:build slow

package integration

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"os"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

// TestLargeThingsCrossMachines sends each kind of artifact, larger than a message.
func TestLargeThingsCrossMachines(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	alice := s.machine("alice")
	runner := s.machine("runner")
	runner.ok("up", "--allow", "alice", "--workspace", runner.dir)
	var picture bytes.Buffer
	check(t, png.Encode(&picture, &image.Gray{Pix: noise(1500 * 1000), Stride: 1500, Rect: image.Rect(0, 0, 1500, 1000)}))
	stdin := noise(16 << 20)
	data := fmt.Sprintf(`{"text":%q,"n":7}`, strings.Repeat(`é"`, 1<<20))
	runner.write("plot.png", picture.Bytes())
	runner.write("data.json", []byte(data))
	command := `cat >stdin; cp plot.png data.json "$JOBCAR_ARTIFACTS"; cp data.json "$JOBCAR_RESULT"; echo plain notes >"$JOBCAR_HISTORY"`
	flags := []string{"--on", "runner", "--stdin_file", alice.write("stdin", stdin)}

	id := alice.finished(command, append(flags, "--agent_id", "plotter")...)
	equal(t, readFile(t, runner.path("stdin")) == string(stdin), true)
	alice.inbox("--peek")
	onTheBus := raw(t, alice.bus(), "alice.alice.inbox", `{"peek":true}`)
	equal(t, len(onTheBus) < 4096, true)
	contains(t, onTheBus, `"data_uri":"agent://`+id, `{"type":"image","mimeType":"image/png","data_uri":"image://`+id+`/1"}`)

	batch := alice.receives(id)
	r := batch.Results[0]
	equal(t, []any{string(r.Structured.Data) == data, len(r.Images), bytes.Equal(r.Images[0].Data, picture.Bytes())}, []any{true, 1, true})
	equal(t, bytes.Equal(batch.Message.Content.Images[0].Data, picture.Bytes()), true)
	contains(t, batch.Message.Content.Text, "Files: data.json (")
	equal(t, alice.ok("read", "agent://plotter?q=.text") == strings.Repeat(`é"`, 1<<20), true)
	equal(t, alice.ok("read", "history://plotter"), "plain notes\n")
	alice.fails(codec.ResourceExhausted, "max_stdin", "start", "true", "x", "--stdin_file", alice.write("more", append(stdin, 0)))

	// The result outlives its runner, whole.
	id = alice.finished(command, flags...)
	alice.get(id)
	runner.ok("down")
	r = alice.receives(id).Results[0]
	equal(t, []bool{string(r.Structured.Data) == data, bytes.Equal(r.Images[0].Data, picture.Bytes())}, []bool{true, true})
	for path := range filesUnder(t, runner.home) {
		lacks(t, path, ".stdin", ".upload", ".artifacts")
	}
}

func TestLedgerAndCheckpointPassASmallMaxPayload(t *testing.T) {
	f := newSmallFleet(t, 4<<10)
	alice := f.member("alice")
	c := alice.client()
	for i := range 200 { // each adds to the checkpoint
		_, err := client.Call(t.Context(), c, codec.OpSessionNew, codec.SessionNewParams{Conversation: fmt.Sprint(i)})
		check(t, err)
	}
	c.Close()
	ids := alice.finishJobs(70)
	alice.ok("down")
	// Only the checkpoint can now tell the next sidecar which conversation this is.
	js, err := jetstream.New(f.dial("operator"))
	check(t, err)
	ledger, err := js.Stream(t.Context(), string(subjects.LedgerStream))
	check(t, err)
	check(t, ledger.Purge(t.Context()))
	equal(t, reply[codec.EpochReply](alice, "session", "new", "--conversation", "199").Epoch, uint64(201))
	alice.receivesEachOnce(ids)
}

func TestRestartDoesNotReadConsumedResultsAgain(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice")
	kept := alice.finished("echo kept")
	for range 70 {
		alice.ok("start", "true", "a result to consume")
	}
	alice.ok("down")
	conn := f.dial("operator")
	eventually(t, "only the pending result is left", func() bool { return streamInfo(t, conn, subjects.ResultStream).State.Msgs == 1 })
	alice.receives(kept)
}

func TestJobsQueueForDescriptors(t *testing.T) {
	w := newWorld(t).afterSetup("ulimit -n 100", "0")
	check(t, os.WriteFile(w.path("closed"), nil, 0o600))
	var ids []string
	for range 40 {
		ids = append(ids, w.start("echo up; while test -e closed; do sleep 0.5; done"))
	}
	check(t, os.Remove(w.path("closed")))
	for _, id := range ids {
		ended := reply[codec.WaitReply](w, "wait", id)
		equal(t, []any{*ended.Job.Cause, *ended.OutputTail}, []any{codec.Exited, "up\n"})
	}
}

func TestCursorJumpsDoNotMultiplyAResult(t *testing.T) {
	w := newWorld(t)
	const size = 1_000_000
	const flood = `yes "$(printf '\033[999Cx')" | head -c 1000000; echo; echo the end`
	for _, flags := range [][]string{nil, {"--pty"}} {
		id := w.start(flood, flags...)
		result := w.receives(id).Results[0]
		if text := w.ok("read", "agent://"+id); len(text) > 6*size || !strings.HasSuffix(text, "the end\n") {
			t.Errorf("%v: %d bytes of output give %d of text", flags, size, len(text))
		}
		if flags != nil {
			contains(t, result.Omitted, "shown as a log")
		}
	}
}
