package integration

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/sidecar/client"
)

// webServer is the command of an HTTP server that answers with $GREETING and its
// pid. It is a child of the daemon's shell, and outlives a port that is taken.
func webServer(host string, port int) string {
	return fmt.Sprintf("%s '%s'; exit", helper("web-server"), net.JoinHostPort(host, strconv.Itoa(port)))
}

func fetchPage(t *testing.T, url string) string {
	t.Helper()
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get(url)
	check(t, err)
	defer func() { _ = response.Body.Close() }()
	page, err := io.ReadAll(response.Body)
	check(t, err)
	return string(page)
}

func (w *world) daemon(command string, flags ...string) codec.Job {
	w.t.Helper()
	return reply[codec.DaemonReply](w, append([]string{"daemon", "start", command, "a test daemon"}, flags...)...).Job
}

// ready returns the daemon once it is ready. If it was slow to start, this consumes its ready notice.
func (w *world) ready(d codec.Job) codec.Job {
	w.t.Helper()
	if !*d.DaemonReady {
		w.receivesNotices(d.ID, codec.DaemonReady)
	}
	return reply[codec.Job](w, "daemon", "status", d.ID)
}

// receivesNotices takes notices of a daemon from the inbox, which must be exactly these.
func (w *world) receivesNotices(id string, events ...codec.DaemonEvent) (notices []codec.Result) {
	w.t.Helper()
	var heard []codec.DaemonEvent
	for len(heard) < len(events) {
		batch := w.inbox("--wait_ms", "60000")
		if batch.Empty() {
			w.t.Fatalf("heard only %v of %v", heard, events)
		}
		for _, r := range batch.Results {
			equal(w.t, r.JobID, id)
			notices = append(notices, r)
			heard = append(heard, r.DaemonEvent)
		}
	}
	equal(w.t, heard, events)
	return notices
}

func (w *world) awaitLine(id, pattern string, count int) {
	w.t.Helper()
	w.ok("logs", id, "--follow", "--grep", pattern, "--head", strconv.Itoa(count))
}

// onEitherRunner runs a test with the flags for this session's sidecar, and with those for another's.
func onEitherRunner(t *testing.T, test func(w, runner *world, on ...string)) {
	t.Parallel()
	t.Run("here", func(t *testing.T) {
		w := newWorld(t)
		test(w, w)
	})
	t.Run("elsewhere", func(t *testing.T) {
		w := newWorld(t)
		w.as("builder").ok("up", "--allow", "alice")
		test(w, w.as("builder"), "--on", "builder")
	})
}

func TestDaemonServes(t *testing.T) {
	onEitherRunner(t, func(w, runner *world, on ...string) {
		t := w.t
		d := w.ready(w.daemon(webServer("127.0.0.1", 0), append(on, "--env", "GREETING=s3cret")...))
		equal(t, []any{d.Kind, d.Status, d.ID[:4], *d.DaemonURL}, []any{"daemon", codec.Running, "dmn_", fmt.Sprint("http://127.0.0.1:", *d.DaemonPort)})
		first := fetchPage(t, *d.DaemonURL)
		contains(t, first, "s3cret")

		// A daemon is not listed as a job, and does not keep the session from being quiescent.
		equal(t, reply[codec.JobList](w, "list").Total, 0)
		equal(t, reply[codec.DaemonList](w, "daemon", "list").Daemons, []codec.Job{d})
		equal(t, reply[codec.Session](w, "session", "show").Quiescent, true)
		w.fails(codec.InvalidArgument, "daemon", "wait", d.ID)
		w.fails(codec.InvalidArgument, "daemon", "hub", "wait", d.ID)
		w.as("mallory").fails(codec.NotFound, "daemon list", "daemon", "stop", d.ID)

		// The keeper has its environment, whatever becomes of the sidecar.
		runner.kill("sidecar")
		runner.ok("list")
		equal(t, fetchPage(t, *d.DaemonURL), first)
		again := w.ready(reply[codec.Job](w, "daemon", "restart", d.ID))
		equal(t, []any{again.ID, *again.DaemonRestarts}, []any{d.ID, 1})
		second := fetchPage(t, *again.DaemonURL)
		contains(t, second, "s3cret")
		lacks(t, second+".", first+".")

		pid, err := strconv.Atoi(strings.Fields(second)[1])
		check(t, err)
		server := proc.Identify(pid)
		w.awaitLine(d.ID, "listening", 2)
		stopped := reply[codec.StopReply](w, "daemon", "stop", d.ID).Job
		equal(t, []any{stopped.Status, stopped.DaemonURL == nil, server.Alive()}, []any{codec.Cancelled, true, false})
		for _, text := range filesUnder(t, w.home) {
			lacks(t, string(text), "s3cret")
		}

		w.fails(codec.InvalidArgument, "GREETING", "daemon", "restart", d.ID)
		again = w.ready(reply[codec.Job](w, "daemon", "restart", d.ID, "--env", "GREETING=hello"))
		contains(t, fetchPage(t, *again.DaemonURL), "hello")
		w.awaitLine(d.ID, "listening", 3)
		equal(t, w.ok("logs", d.ID), strings.Repeat("listening\n", 3))
		w.inboxIsEmpty()

		shell := proc.Identify(*again.PID)
		w.ok("session", "close")
		equal(t, []any{shell.Alive(), len(w.dead())}, []any{false, 0})
	})
}

func TestWaitForADaemonsLine(t *testing.T) {
	onEitherRunner(t, func(w, _ *world, on ...string) {
		t := w.t
		d := w.ready(w.daemon(`echo built first; while read what; do printf "built $what"; done`, append(on, "--ready_log", "built")...))
		wait := func(pattern string, from int64, flags ...string) codec.DaemonWaitReply {
			return reply[codec.DaemonWaitReply](w, append([]string{"daemon", "wait", d.ID, pattern, "--offset", fmt.Sprint(from)}, flags...)...)
		}
		first := wait("built", 0)
		equal(t, []any{*first.Line, first.TimedOut}, []any{"built first", false})
		none := wait("built", *first.NextOffset, "--timeout_ms", "1")
		equal(t, []any{*none.Matched, none.TimedOut}, []any{false, true})

		// A wait goes on through a restart, and an unfinished line counts.
		waiter := w.spawn("daemon", "wait", d.ID, "built again", "--offset", fmt.Sprint(*first.NextOffset))
		w.ready(reply[codec.Job](w, "daemon", "restart", d.ID))
		w.ok("input", d.ID, "--text", "again\n")
		equal(t, *decode[codec.DaemonWaitReply](t, waiter.line()).Line, "built again")

		w.ok("input", d.ID, "--eof")
		ended := wait("never", 0)
		equal(t, []any{*ended.Matched, ended.TimedOut, ended.Job.Status}, []any{false, false, codec.Completed})
		w.receivesNotices(d.ID, codec.DaemonExited)
		w.fails(codec.InvalidArgument, "pattern", "daemon", "wait", d.ID, "(")
		w.as("mallory").fails(codec.NotFound, "daemon list", "daemon", "wait", d.ID, "built")
	})
}

func TestDaemonNoticesGoToTheCurrentEpoch(t *testing.T) {
	onEitherRunner(t, func(w, _ *world, on ...string) {
		t := w.t
		g := w.gate()
		d := w.daemon(g.wait()+"; "+webServer("::1", 0), on...)
		equal(t, []any{d.Status, d.DaemonURL == nil}, []any{codec.PortDetecting, true})
		w.ok("session", "new")
		g.open()
		receipt := w.ok("inbox", "--peek", "--wait_ms", "60000", "--format", "receipt")
		notice := w.ok("inbox", "--peek", "--format", "notice")
		ready := w.receivesNotices(d.ID, codec.DaemonReady)[0]
		equal(t, []any{ready.Epoch, ready.Status, ready.DaemonURL}, []any{uint64(2), codec.Running, fmt.Sprint("http://[::1]:", ready.DaemonPort)})
		contains(t, receipt, "<job_id>"+d.ID+"</job_id>", "<daemon_url>"+ready.DaemonURL+"</daemon_url>")
		contains(t, notice, "Daemon "+d.ID+" is ready.", "Ready at "+ready.DaemonURL)
		fetchPage(t, ready.DaemonURL)

		// A notice belongs to one conversation, like any result.
		w.ok("input", d.ID, "--signal", "kill")
		exit := w.inbox("--peek", "--wait_ms", "60000").Results[0]
		w.ok("session", "new")
		equal(t, w.dead(), map[string]codec.Reason{exit.NoticeID: codec.StaleEpoch})
		w.ok("adopt", exit.NoticeID)
		exit = w.receivesNotices(d.ID, codec.DaemonExited)[0]
		equal(t, []any{exit.Epoch, exit.Status, *exit.Signal, w.get(d.ID).Status}, []any{uint64(3), codec.Failed, "SIGKILL", codec.Failed})
		w.inboxIsEmpty()
	})
}

func TestDaemonThatFloodsItsReadyLine(t *testing.T) {
	w := newWorld(t)
	early := w.ready(w.daemon("yes READY", "--ready_log", "READY"))
	w.ok("daemon", "stop", early.ID)
	w.inboxIsEmpty() // its caller has been told

	g := w.gate()
	late := w.daemon(g.wait()+"; yes READY", "--ready_log", "READY")
	g.open()
	w.receivesNotices(late.ID, codec.DaemonReady)
	w.awaitLine(late.ID, "READY", 100_000)
	w.ok("daemon", "stop", late.ID)
	w.inboxIsEmpty()
}

func TestTwoDaemonsWantOnePort(t *testing.T) {
	w := newWorld(t)
	winner := w.ready(w.daemon(webServer("127.0.0.1", 0)))
	port := *winner.DaemonPort
	loser := w.daemon(webServer("127.0.0.1", port), "--port", strconv.Itoa(port), "--ready_log", "EADDRINUSE", "--ready_timeout_ms", "2500")
	w.awaitLine(loser.ID, "EADDRINUSE", 1)
	if loser.Status == codec.PortDetecting {
		w.receivesNotices(loser.ID, codec.DaemonNotReady)
	}
	loser = w.get(loser.ID)
	equal(t, []any{*loser.DaemonReady, loser.DaemonURL == nil}, []any{false, true})
	fetchPage(t, *winner.DaemonURL)
	w.ok("down")
	equal(t, []any{proc.Identify(*winner.PID).Alive(), w.get(winner.ID).Status}, []any{false, codec.Cancelled})
	lacks(t, w.ok("inbox"), `"daemon_event":"ready"`, `"daemon_event":"exited"`)
}

func TestDaemonCrashLoop(t *testing.T) {
	w := newWorld(t)
	d := w.daemon("echo oops; exit 3", "--restart", "on-failure")
	w.kill("sidecar")
	w.awaitLine(d.ID, "oops", 4)
	eventually(t, "its fourth exit is known", func() bool { return strings.Contains(codec.OrZero(w.get(d.ID).Detail), "in 8s") })
	notices := w.receivesNotices(d.ID, codec.DaemonRestarting, codec.DaemonRestarting, codec.DaemonRestarting)
	equal(t, []any{*notices[0].ExitCode, notices[1].Result, notices[2].DaemonRestarts}, []any{3, "oops\n", 2})
	contains(t, *notices[2].Detail, "in 4s", "keeps exiting")
	equal(t, reply[codec.StopReply](w, "stop", d.ID).Job.Status, codec.Cancelled)
	w.inboxIsEmpty()

	w.ok("forget", d.ID)
	w.fails(codec.NotFound, "", "read", "agent://"+notices[0].NoticeID)
}

func TestDaemonRestartPolicies(t *testing.T) {
	w := newWorld(t, "JOBCAR_MAX_JOBS=1")
	done := w.daemon("sleep 300 & echo $! >left; echo up; read line", "--restart", "on-failure", "--ready_timeout_ms", "1")
	eventually(t, "it has run for a while", func() bool { return time.Now().UnixMilli()-*done.StartedAt > 2100 })
	w.ok("input", done.ID, "--keys", "Enter")
	exit := w.receivesNotices(done.ID, codec.DaemonExited)[0]
	equal(t, exit.Status, codec.Completed)
	contains(t, codec.OrZero(exit.Detail), "left running was ended")
	left, err := strconv.Atoi(strings.TrimSpace(readFile(t, w.path("left"))))
	check(t, err)
	equal(t, proc.Identify(left).Alive(), false)

	d := w.ready(w.daemon("echo up; read line", "--restart", "always", "--ready_log", "up"))
	w.fails(codec.ResourceExhausted, "max_jobs", "daemon", "start", "true", "one too many")
	w.receives(w.finished("true")) // it has taken no job's slot
	w.ok("input", d.ID, "--keys", "Enter")
	w.receivesNotices(d.ID, codec.DaemonRestarting, codec.DaemonReady)

	daemon := proc.Identify(*w.get(d.ID).PID)
	w.kill("keeper")
	equal(t, []any{w.receivesNotices(d.ID, codec.DaemonExited)[0].Cause, daemon.Alive()}, []any{codec.Lost, false})
	w.ready(reply[codec.Job](w, "daemon", "restart", d.ID))
	// The next keeper still has the exit of the daemon's earlier process in its journal.
	w.ok("daemon", "stop", d.ID)
	w.ready(reply[codec.Job](w, "daemon", "restart", d.ID))
	w.kill("keeper")
	equal(t, w.receivesNotices(d.ID, codec.DaemonExited)[0].Cause, codec.Lost)
}

func TestDaemonOfAJobEndsWithIt(t *testing.T) {
	w := newWorld(t)
	parent := reply[codec.StartReply](w, "start", "jobcar daemon start 'echo up; sleep 300' 'a helper' --ready_log up", "a subagent")
	helper := proc.Identify(*decode[codec.Job](t, parent.Result.Result).PID)
	eventually(t, "the daemon is stopped", func() bool { return !helper.Alive() })
}

func TestDaemonThroughSidecarDeaths(t *testing.T) {
	t.Parallel()
	for _, point := range []fault.Point{fault.StartRecorded, fault.SpawnSent, fault.EndReceived, fault.EndRecorded, fault.BatchPublished} {
		t.Run(string(point), func(t *testing.T) {
			w := newWorld(t)
			w.arm(point)
			d := w.daemon("echo x >>ran; exit 7")
			first := w.receivesNotices(d.ID, codec.DaemonExited)[0]
			equal(t, w.fired(point), true)
			w.awaitEnd(d.ID)

			w.arm(point)
			w.ok("daemon", "restart", d.ID)
			second := w.receivesNotices(d.ID, codec.DaemonExited)[0]
			equal(t, []any{w.fired(point), *second.ExitCode, second.NoticeID == first.NoticeID}, []any{true, 7, false})
			w.ok("down")
			w.inboxIsEmpty()
			equal(t, readFile(t, w.path("ran")), "x\nx\n")
		})
	}
}

func TestDaemonGoesOnWithoutItsSidecar(t *testing.T) {
	w := newWorld(t)
	first := w.gate()
	second := w.gate()
	d := w.daemon("if [ -e ran ]; then "+second.wait()+"; echo up; exec sleep 300; fi; touch ran; "+first.wait(), "--ready_log", "up", "--restart", "always")
	sidecar := w.service("sidecar")
	sidecar.Signal(syscall.SIGSTOP)
	first.open()
	second.open()
	w.arm(fault.EndRecorded) // the next sidecar dies after publishing a notice, before recording that
	sidecar.Signal(syscall.SIGKILL)
	w.receivesNotices(d.ID, codec.DaemonRestarting, codec.DaemonReady)
	equal(t, []any{w.fired(fault.EndRecorded), w.get(d.ID).Status}, []any{true, codec.Running})
	w.kill("sidecar")
	w.inboxIsEmpty()
}

func TestDaemonsOnTheBus(t *testing.T) {
	w := newWorld(t)
	conn := w.bus()
	events, err := conn.SubscribeSync("jobcar.event.alice.>")
	check(t, err)
	d := w.ready(decode[codec.DaemonReply](t, raw(t, conn, "alice.alice.daemon_start", `{"command":"echo up; cat","description":"echo","ready_log":"^up$"}`)).Job)
	for range 2 {
		contains(t, raw(t, conn, "alice.alice.input", `{"job_id":%q,"text":"once","keys":["Enter"],"request_id":"r"}`, d.ID), `"bytes":5,"offset":3`)
	}
	wantFailure(t, raw(t, conn, "alice.alice.daemon_restart", `{"job_id":%q,"caller":{"dir":"/"}}`, d.ID), codec.InvalidArgument, "caller")

	c, err := client.OverNATS(conn, "alice", "alice")
	check(t, err)
	defer c.Close()
	_, err = c.Input(t.Context(), codec.InputParams{JobRef: codec.JobRef{JobID: d.ID}, EOF: true})
	check(t, err)
	equal(t, w.receivesNotices(d.ID, codec.DaemonExited)[0].Result, "up\nonce\n")
	list, err := c.Daemons(t.Context(), codec.Paging{})
	check(t, err)
	equal(t, []any{list.Total, list.Daemons[0].Status}, []any{1, codec.Completed})
	var subjects string
	for !strings.HasSuffix(subjects, "completed.alice") {
		event, err := events.NextMsg(stepTimeout)
		check(t, err)
		subjects += " " + event.Subject
	}
	contains(t, subjects, d.ID+".running")
}
