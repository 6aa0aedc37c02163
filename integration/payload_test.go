package integration

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

func (s *server) dial() *nats.Conn {
	s.w.t.Helper()
	conn, err := nats.Connect(s.url, nats.MaxReconnects(-1), nats.ReconnectWait(1e8))
	check(s.w.t, err)
	s.w.t.Cleanup(conn.Close)
	return conn
}

// newSmallFleet starts a fleet whose server has the given max_payload.
func newSmallFleet(t *testing.T, maxPayload int) *testFleet {
	t.Helper()
	f := initFleet(newWorld(t), "--listen", fmt.Sprint("127.0.0.1:", freePorts(t, 1)[0]))
	conf := f.nodes[0].conf
	check(t, os.WriteFile(conf, fmt.Appendf(nil, "%s\nmax_payload: %d\n", readFile(t, conf), maxPayload), 0o600))
	f.startNodes()
	return f
}

// largeJob has a result of over 30 KB, most of it data.
const largeJob = `printf '"%030000d"' 7 >"$JOBCAR_RESULT"; seq 800`

func wantLargeResult(t *testing.T, r codec.Result) {
	t.Helper()
	equal(t, string(r.Structured.Data), fmt.Sprintf(`"%030000d"`, 7))
	contains(t, r.Result, "1\n2\n", "\n400\n", "\n800\n")
}

func TestLargeBodiesPassASmallMaxPayload(t *testing.T) {
	f := newSmallFleet(t, 16<<10)
	alice := f.member("alice")
	runner := f.member("runner")
	runner.ok("up", "--allow", "alice")
	wantLargeResult(t, alice.receives(alice.start(largeJob, "--on", "runner")).Results[0])
	fed := reply[codec.StartReply](alice, "start", "wc -c", "x", "--on", "runner", "--stdin_file", alice.write("stdin", make([]byte, 50_000)))
	equal(t, strings.TrimSpace(fed.Result.Result), "50000")

	text := strings.Repeat("a long message ", 3000)
	runner.ok("hub", "send", "--to", "alice", "--message", text)
	equal(t, alice.inbox("--wait_ms", "60000").Messages[0].Text, text)
	runner.ok("drain")

	// As a dead letter, read back by another sidecar, and in a reply on the bus.
	id := alice.finished(largeJob)
	alice.ok("session", "new")
	alice.ok("down")
	wantLargeResult(t, reply[codec.DeadList](alice, "dead", "list").DeadLetters[0].Result)
	alice.ok("adopt", id)
	c, err := client.OverNATS(f.dial("alice"), "alice", "alice")
	check(t, err)
	defer c.Close()
	batch, err := client.Call(t.Context(), c, codec.OpInbox, codec.InboxParams{})
	check(t, err)
	wantLargeResult(t, batch.Results[0])

	alice.ok("forget", id)
	equal(t, storedMentions(t, f.dial("operator"), subjects.DeadStream, "0000000000"), 0)
}

// storedMentions counts the messages of a stream that hold text.
func storedMentions(t *testing.T, conn *nats.Conn, name subjects.Stream, text string) (count int) {
	t.Helper()
	js, err := jetstream.New(conn)
	check(t, err)
	stream, err := js.Stream(t.Context(), string(name))
	check(t, err)
	for seq := range stream.CachedInfo().State.LastSeq {
		m, err := stream.GetMsg(t.Context(), seq+1)
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			continue
		}
		check(t, err)
		if strings.Contains(string(m.Data), text) {
			count++
		}
	}
	return count
}

func TestRawCallerGetsPointersForWhatDoesNotFit(t *testing.T) {
	f := newSmallFleet(t, 16<<10)
	alice := f.member("alice")
	id := alice.finished(largeJob)
	alice.finishJobs(30)
	conn := f.dial("alice")
	var results []codec.Result
	for len(results) < 31 {
		answer := raw(t, conn, "alice.alice.inbox", "{}")
		contains(t, answer, `"delivery_id"`)
		batch := decode[codec.Batch](t, answer)
		results = append(results, batch.Results...)
		raw(t, conn, "alice.alice.ack", `{"delivery_id":%q}`, batch.DeliveryID)
	}
	contains(t, results[0].Result, "agent://"+id+".md")
	contains(t, raw(t, conn, "alice.alice.read", `{"uri":"agent://%s.md"}`, id), `\n400\n`)
	equal(t, decode[codec.Text](t, raw(t, conn, "alice.alice.read", `{"uri":%q}`, results[0].Structured.DataURI)).Size, int64(30_002))
}

func TestDrainReportsAResultThatIsRefused(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	w := s.machine("alice")
	w.ok("up")
	conn := s.dial()
	js, err := jetstream.New(conn)
	check(t, err)
	limitSize := func(limit int32) {
		config := streamInfo(t, conn, subjects.ResultStream).Config
		config.MaxMsgSize = limit
		_, err := js.UpdateStream(t.Context(), config)
		check(t, err)
	}
	limitSize(100)
	id := w.finished("echo refused")
	w.fails(codec.ResourceExhausted, "not drained", "drain")
	limitSize(-1)
	w.ok("drain")
	w.receives(id)
}

func TestRequestsThatShareAReplySubjectAllRun(t *testing.T) {
	w := newWorld(t)
	w.ok("up")
	conn := w.bus()
	replies, err := conn.SubscribeSync(conn.NewInbox())
	check(t, err)
	send := func(header nats.Header, command string) {
		body := fmt.Appendf(nil, `{"command":%q,"description":"x"}`, command)
		check(t, conn.PublishMsg(&nats.Msg{Subject: "jobcar.req.alice.alice.start", Reply: replies.Subject, Header: header, Data: body}))
	}
	for range 10 {
		send(nil, "true")
	}
	for range 10 {
		_, err := replies.NextMsg(stepTimeout)
		check(t, err)
	}
	equal(t, reply[codec.JobList](w, "list").Total, 10)

	// A caller that says its reply subject is its call's own is sending a copy.
	replies, err = conn.SubscribeSync(conn.NewInbox())
	check(t, err)
	g := w.gate()
	for range 2 {
		send(nats.Header{subjects.ResendHeader: {"true"}}, g.wait())
	}
	raw(t, conn, "alice.alice.list", "{}") // which is served after both
	g.open()
	_, err = replies.NextMsg(stepTimeout)
	check(t, err)
	equal(t, reply[codec.JobList](w, "list").Total, 11)
}
