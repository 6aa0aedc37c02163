package integration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/sidecar/client"
)

func TestBadRequestsOnTheBus(t *testing.T) {
	w := newWorld(t)
	conn := w.bus()
	kept := w.finished("true")
	start := func(fields string) string { return `{"command":"true","description":"x",` + fields + `}` }
	packed := string(marshal.Pack(codec.StartParams{Command: "true", Description: "x"}))
	for _, c := range []struct {
		op, body string
		code     codec.Code
		mention  string
	}{
		{"start", ``, codec.InvalidArgument, "command is required"},
		{"start", `{"command":"true"`, codec.InvalidArgument, "not JSON"},
		{"start", `["true"]`, codec.InvalidArgument, "not an object"},
		{"start", start(`"background":"yes"`), codec.InvalidArgument, "background must be true or false"},
		{"start", start(`"args":"a"`), codec.InvalidArgument, "args must be an array"},
		{"start", start(`"max_duration_ms":1.5`), codec.InvalidArgument, "max_duration_ms must be a whole number"},
		{"start", start(`"in_background":true`), codec.InvalidArgument, `"in_background"`},
		{"start", start(`"env":{"A=B":"c"}`), codec.InvalidArgument, "env"},
		{"start", start(`"args":["\u0000"]`), codec.InvalidArgument, "NUL"},
		{"start", start(`"caller":{"dir":"/"}`), codec.InvalidArgument, "caller"},
		{"start", start(`"args":` + strings.Repeat("[", 64) + strings.Repeat("]", 64)), codec.InvalidArgument, "max_depth"},
		{"start", packed[:len(packed)-1], codec.InvalidArgument, "truncated"},
		{"start", "\x81\xa4args\xdd\xff\xff\xff\xff", codec.InvalidArgument, "truncated"},
		{"start", "\x81\xa4args" + strings.Repeat("\x91", 100_000) + "\x00", codec.InvalidArgument, "max_depth"},
		{"start", "\x81\xa7command\x07", codec.InvalidArgument, "command must be a string"},
		{"start", start(`"args":["` + strings.Repeat("a", 120<<10) + `"]`), codec.ResourceExhausted, "max_command"},
		{"start", `{"command":"true","description":"` + strings.Repeat("a", 1025) + `"}`, codec.ResourceExhausted, "max_description"},
		{"start", start(`"env":{"A":"` + strings.Repeat("a", 512<<10) + `"}`), codec.ResourceExhausted, "max_request"},
		{"frobnicate", `{}`, codec.InvalidArgument, "frobnicate"},
		{"shutdown", `{}`, codec.PermissionDenied, "operators"},
		{"dead_list", `{"all":true}`, codec.PermissionDenied, "operators"},
	} {
		answer := raw(t, conn, "alice.alice."+c.op, "%s", c.body)
		equal(t, marshal.Detect([]byte(answer)), marshal.Detect([]byte(c.body)))
		text, err := marshal.ToJSON([]byte(answer))
		check(t, err)
		wantFailure(t, string(text), c.code, c.mention)
	}
	wantFailure(t, raw(t, conn, "alice.-x.list", ""), codec.InvalidArgument, "must start with")
	contains(t, raw(t, conn, "alice.alice.list", "\ufeff{\r\n\"limit\": 1}\r\n"), `"total":1`)
	w.receives(kept)
}

func TestReplyCannotBeAimed(t *testing.T) {
	w := newWorld(t)
	conn := w.bus()
	check(t, conn.PublishRequest("jobcar.req.alice.alice.start", "jobcar.ledger.alice.alice", []byte(`{"command":"true","description":"x"}`)))
	contains(t, raw(t, conn, "alice.alice.list", ""), `"total":0`)
}

func TestRawOutputComesInPieces(t *testing.T) {
	w := newWorld(t)
	conn := w.bus()
	id := w.finished(`yes '"é€😀' | head -n 200000`)
	var text strings.Builder
	pieces := 0
	for out := (codec.Output{Size: 1}); out.NextOffset < out.Size; pieces++ {
		out = decode[codec.Output](t, raw(t, conn, "alice.alice.output", `{"job_id":%q,"offset":%d}`, id, out.NextOffset))
		text.WriteString(out.Content)
	}
	want := strings.Repeat("\"é€😀\n", 200000)
	equal(t, pieces > 1 && text.String() == want, true)
	equal(t, reply[codec.Output](w, "output", id).Content == want, true)
}

func TestStartOnAnotherRunner(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	alice := s.machine("alice", "CALLERS=secret")
	runner := s.machine("build-1", "PASSED=yes", "UNPASSED=secret")
	runner.ok("up")
	alice.fails(codec.PermissionDenied, "--allow alice", "start", "true", "refused", "--on", "build-1")
	runner.ok("up", "--allow", "alice", "--workspace", runner.dir, "--pass_env", "PASSED")

	job := reply[codec.StartReply](alice, "start", `touch here; printf "$PASSED$UNPASSED$CALLERS $GIVEN $JOBCAR_PARENT"`, "remote", "--on", "build-1", "--env", "GIVEN=too")
	equal(t, []any{*job.OutputTail, job.Consumed, *job.Runner, *job.SessionID}, []any{"yes too alice", true, "build-1", "alice"})
	readFile(t, runner.path("here"))

	long := alice.finished("seq 400000", "--on", "build-1")
	alice.receives(long)
	want := alice.ok("logs", alice.finished("seq 400000"))
	equal(t, alice.ok("logs", long) == want && alice.ok("read", "agent://"+long) == want, true)
	equal(t, reply[codec.Output](alice, "output", long).Content == want, true)
	alice.inbox()

	slow := alice.start("sleep 600", "--on", "build-1", "--request_id", "r")
	equal(t, alice.start("sleep 600", "--on", "build-1", "--request_id", "r"), slow)
	equal(t, reply[codec.JobList](alice, "list", "--status", "running").Jobs[0].ID, slow)
	runner.fails(codec.NotFound, slow, "get", slow)
	conn := alice.bus()
	wantFailure(t, raw(t, conn, "build-1.mallory.stop", `{"job_id":%q}`, slow), codec.NotFound, slow)
	wantFailure(t, raw(t, conn, "build-1.alice.inbox", ""), codec.PermissionDenied, "own sidecar")
	equal(t, reply[codec.StopReply](alice, "stop", slow).Job.Status, codec.Cancelled)
	alice.receives(slow)
	runner.inboxIsEmpty()

	// A raw request is tagged with the owner's epoch too.
	alice.ok("session", "new")
	direct := decode[codec.StartReply](t, raw(t, conn, "build-1.alice.start", `{"command":"true","description":"x","background":true}`))
	equal(t, alice.receives(direct.ID).Epoch, 2)
	equal(t, alice.get(direct.ID).Command, "true")
}

func TestRunnerThatIsNotThere(t *testing.T) {
	w := newWorld(t)
	conn := w.bus()
	w.fails(codec.Unavailable, "nobody", "start", "true", "x", "--on", "nobody")
	// A subscriber keeps NATS from answering "no responders". Whether the answer
	// comes in time is for the benchmark; here it only has to come.
	for _, watched := range []string{"jobcar.>", ">"} {
		_, err := conn.SubscribeSync(watched)
		check(t, errors.Join(err, conn.Flush()))
		w.fails(codec.Unavailable, "nobody", "start", "true", "x", "--on", "nobody")
	}
	equal(t, reply[codec.JobList](w, "list").Total, 0)
}

func TestOwnerlessJob(t *testing.T) {
	w := newWorld(t)
	job := decode[codec.StartReply](t, raw(t, w.bus(), "alice._.start", `{"command":"true","description":"x","background":true}`))
	equal(t, job.SessionID, nil)
	w.receives(job.ID)
}

func TestOwnerAbsentOrClosed(t *testing.T) {
	runner := newWorld(t, "JOBCAR_ABSENT_AFTER=200ms").as("runner")
	runner.ok("up", "--allow", "ghost", "--allow", "closer")
	ghost := runner.as("ghost")
	closer := runner.as("closer")
	conn := runner.bus()
	letters, err := conn.SubscribeSync("_JOBCAR.feed.jobcar.dead.>")
	check(t, err)
	closer.ok("session", "close")

	ids := map[string]string{}
	for owner, reason := range map[string]codec.Reason{"ghost": codec.OwnerAbsent, "closer": codec.OwnerClosed} {
		ids[owner] = decode[codec.StartReply](t, raw(t, conn, "runner."+owner+".start", `{"command":"true","description":"x","background":true}`)).ID
		letter, err := letters.NextMsg(stepTimeout)
		check(t, err)
		equal(t, letter.Header.Get("Jobcar-Reason"), string(reason))
		equal(t, runner.as(owner).dead(), map[string]codec.Reason{ids[owner]: reason})
	}
	runner.inboxIsEmpty()
	equal(t, runner.dead(), map[string]codec.Reason{})
	equal(t, ghost.service("sidecar").Alive(), false)

	// The absent owner returns in the same epoch; the closed one in the next.
	ghost.receives(ids["ghost"])
	ghost.inboxIsEmpty()
	closer.inboxIsEmpty()
	equal(t, runner.dead("--all"), map[string]codec.Reason{ids["closer"]: codec.OwnerClosed})
}

func TestSessionIsHeldOnce(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	machines := []*world{s.machine("alice"), s.machine("alice"), s.machine("alice")}
	var racers []*process
	for _, m := range machines {
		racers = append(racers, m.spawn("up"))
	}
	var winners []*world
	for i, racer := range racers {
		if line := racer.line(); racer.exitStatus() == 0 {
			winners = append(winners, machines[i])
		} else {
			wantFailure(t, line, codec.Unavailable, "is held by pid")
		}
	}
	equal(t, len(winners), 1)
	winners[0].fails(codec.Unavailable, fmt.Sprint("held by pid ", winners[0].service("sidecar").PID), "serve")

	// Once it has left, another machine finds its results.
	id := winners[0].finished("true")
	winners[0].ok("down")
	s.machine("alice").receives(id)
}

func TestReplacedSidecarIsFenced(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	old := s.machine("alice")
	successor := s.machine("alice")
	id := old.finished("true")
	suspended := old.service("sidecar")
	old.inbox("--peek")
	suspended.Signal(syscall.SIGSTOP)
	successor.receives(id)
	suspended.Signal(syscall.SIGCONT)
	old.fails(codec.Unavailable, "held by pid", "inbox")
	eventually(t, "the old sidecar leaves", func() bool { return !suspended.Alive() })
}

func TestExternalServerIsAskedForByName(t *testing.T) {
	w := newWorld(t)
	s := newServer(t)
	w.fails(codec.PermissionDenied, "--trusted_bus", "--server", s.url, "list")
	w.fails(codec.InvalidArgument, `unknown context "typo"`, "--context", "typo", "list")
	w.fails(codec.Unavailable, "-js", "--server", newServer(t, "-n", "plain").url, "--trusted_bus", "list")
	out, _ := w.try("--server", "nats://user:hunter2@127.0.0.1:1", "--trusted_bus", "list")
	wantFailure(t, out, codec.Unavailable, "127.0.0.1:1")
	lacks(t, out, "hunter2")

	w.with("NATS_URL=" + s.url).ok("list")
	equal(t, w.service("broker").Alive(), true)
	w.fails(codec.InvalidArgument, "embedded broker", "--server", s.url, "--trusted_bus", "list")

	// A nats context works in place of a URL, and the bus is remembered.
	check(t, os.MkdirAll(w.path(".config/nats/context"), 0o700))
	check(t, os.WriteFile(w.path(".config/nats/context/ci.json"), fmt.Appendf(nil, `{"url":%q}`, s.url), 0o600))
	bob := w.as("bob").with("XDG_CONFIG_HOME=" + w.path(".config"))
	id := reply[codec.StartReply](bob, "--context", "ci", "--trusted_bus", "start", "true", "x", "--background").ID
	bob.ok("down")
	bob.receives(id)
	equal(t, w.service("broker").Alive(), false)
}

// If a sidecar crashes before it has answered anything, the client must not conclude that there is none.
func TestCallOverNATSOutlastsAnEarlyCrash(t *testing.T) {
	list := func(t *testing.T, conn *nats.Conn, session string) <-chan error {
		c, err := client.OverNATS(conn, session, session)
		check(t, err)
		t.Cleanup(c.Close)
		done := make(chan error, 1)
		go func() {
			_, err := c.List(t.Context(), codec.ListParams{})
			done <- err
		}()
		return done
	}
	// A subscription that ends with its first message is a sidecar that dies at once.
	doomed := func(t *testing.T, w *world, session string) *nats.Subscription {
		conn := w.bus()
		sub, err := conn.SubscribeSync("jobcar.req." + session + ".>")
		check(t, err)
		check(t, errors.Join(sub.AutoUnsubscribe(1), conn.Flush()))
		return sub
	}
	t.Run("of the sidecar", func(t *testing.T) {
		w := newWorld(t)
		conn := w.bus()
		doomed(t, w, "bob")
		done := list(t, conn, "bob")
		eventually(t, "the client finds nobody there", func() bool { return conn.Stats().InMsgs > 0 })
		w.as("bob").ok("up")
		check(t, <-done)
	})
	t.Run("of the server", func(t *testing.T) {
		w := newWorld(t)
		env := w.operator()
		sub := doomed(t, w, "bob")
		conn, err := nats.Connect(env["NATS_URL"], nats.UserInfo(env["NATS_USER"], env["NATS_PASSWORD"]), nats.ReconnectWait(3*time.Second))
		check(t, err)
		defer conn.Close()
		done := list(t, conn, "bob")
		_, err = sub.NextMsg(stepTimeout)
		check(t, err)
		w.kill("broker")
		w.as("bob").ok("up")
		check(t, <-done)
	})
}

func TestGoClientOverNATS(t *testing.T) {
	w := newWorld(t)
	c, err := client.OverNATS(w.bus(), "alice", "alice")
	check(t, err)
	defer c.Close()
	g := w.gate()
	var waited *codec.StartReply
	done := make(chan error, 1)
	go func() {
		var err error
		waited, err = c.Start(t.Context(), codec.StartParams{Command: g.wait() + "; echo survived", Description: "x"})
		done <- err
	}()
	open := g.reached()
	w.kill("sidecar", "broker")
	open()
	select {
	case err := <-done:
		check(t, err)
	case <-time.After(stepTimeout):
		t.Fatal("the call did not outlast the restart")
	}
	equal(t, *waited.OutputTail, "survived\n")
	equal(t, reply[codec.JobList](w, "list").Total, 1)

	// A batch that a client on the bus is handling is offered to nobody else until that client has gone.
	id := w.finished("true")
	w.inbox("--peek")
	doomed := w.bus()
	c, err = client.OverNATS(doomed, "alice", "alice")
	check(t, err)
	_, err = c.Inbox(t.Context(), codec.InboxParams{}, client.SinkFunc(func(context.Context, *codec.Batch) error {
		w.inboxIsEmpty()
		doomed.Close()
		return client.Fatal(nats.ErrConnectionClosed)
	}))
	equal(t, errors.Is(err, nats.ErrConnectionClosed), true)
	equal(t, w.receives(id).Redelivered, true)
}
