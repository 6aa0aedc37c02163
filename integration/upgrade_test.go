//go:build slow

package integration

import (
	"fmt"
	"os"
	"reflect"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/subjects"
)

// In these tests, `old` runs the released binary and `w` the current one, on the same home.

// echoDaemon is a daemon's command that repeats its input, and fails when it reads "fail".
const echoDaemon = `echo "up $KEPT"; while read line; do echo "got $line"; [ "$line" != fail ] || exit 9; done`

// install replaces the world's own copy of jobcar, as a package manager would, and returns its path.
func (w *world) install(program string) string {
	w.t.Helper()
	tooling(w.t, w.dir, nil, "cp", program, "jobcar.new")
	check(w.t, os.Rename(w.path("jobcar.new"), w.path("jobcar")))
	return w.path("jobcar")
}

func TestUpgradeKeepsWhatIsRunning(t *testing.T) {
	t.Parallel()
	// Each upgrade also calls endEarlyJob, which lets one of the running jobs exit.
	for name, upgrade := range map[string]func(w *world, endEarlyJob func()){
		"up": func(w *world, endEarlyJob func()) {
			oldSidecar := w.service("sidecar")
			w.ok("up")
			equal(w.t, oldSidecar.Alive(), false)
			endEarlyJob()
		},
		"up after a job ended unseen": func(w *world, endEarlyJob func()) {
			oldSidecar := w.service("sidecar")
			oldSidecar.Signal(syscall.SIGSTOP)
			endEarlyJob()
			oldSidecar.Signal(syscall.SIGKILL)
			w.ok("up")
		},
		"only the command line": func(_ *world, endEarlyJob func()) { endEarlyJob() },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			old := w.released()
			old.program = w.install(old.program)
			old.ok("up", "--max_jobs", "3")
			earlyGate, lateGate := w.gate(), w.gate()
			early := old.start("echo before; " + earlyGate.wait() + "; echo after; exit 5")
			late := old.start("seq 9000; "+lateGate.wait()+`; echo '{"n":1}' >"$JOBCAR_RESULT"; echo after; exit 7`, "--type", "task")
			terminal := old.start(`echo asking; read answer; echo "got $answer"; exit 4`, "--pty")
			queued := old.start(`echo "$KEPT $(cat)"; exit 3`, "--env", "KEPT=env", "--stdin_file", w.write("stdin", []byte("stdin")))
			daemon := old.ready(old.daemon(echoDaemon, "--ready_log", "^up", "--restart", "on-failure", "--env", "KEPT=env"))
			openEarly, openLate := earlyGate.reached(), lateGate.reached()
			equal(t, old.get(queued).Status, codec.Queued)
			oldKeeper, earlyProcess := old.service("keeper"), proc.Identify(*old.get(early).PID)
			firstSidecar := old.service("sidecar")
			oldWaiter := old.spawn("wait", terminal)

			w.program = w.install(binary())
			upgrade(w, func() {
				openEarly()
				eventually(t, "the early job exits", func() bool { return !earlyProcess.Alive() })
			})

			results := w.collect(2)
			wantExit(t, results[early], 5, "before\nafter\n")
			wantExit(t, results[queued], 3, "env stdin\n")

			equal(t, w.get(late).Status, codec.Running)
			openLate()
			equal(t, *w.receives(late).Results[0].ExitCode, 7)
			equal(t, w.ok("logs", late), tooling(t, ".", nil, "seq", "9000")+"after\n")
			equal(t, w.ok("read", "agent://"+late+"?q=.n"), "1")

			w.ok("input", terminal, "--text", "yes\n")
			wantExit(t, *decode[codec.WaitReply](t, oldWaiter.line()).Result, 4, "asking\nyes\ngot yes\n")
			equal(t, oldWaiter.exitStatus(), 0)

			equal(t, *w.get(daemon.ID).PID, *daemon.PID)
			w.ok("input", daemon.ID, "--text", "fail\n")
			equal(t, *w.receivesNotices(daemon.ID, codec.DaemonRestarting, codec.DaemonReady)[0].ExitCode, 9)
			w.ok("daemon", "restart", daemon.ID)
			w.awaitLine(daemon.ID, "^up", 3)
			equal(t, w.ok("logs", daemon.ID), "up env\ngot fail\nup env\nup env\n")

			// The released keeper also runs and stops new jobs.
			job, output := w.foreground(`echo "$KEPT"; exit 2`, "--env", "KEPT=new")
			equal(t, []any{*job.ExitCode, output}, []any{2, "new\n"})
			equal(t, reply[codec.StopReply](w, "stop", w.start("sleep 600")).Job.Status, codec.Cancelled)
			if w.service("sidecar") != firstSidecar { // it cannot watch, and a new sidecar says so
				w.fails(codec.InvalidArgument, "has no watches", "start", "true", "x", "--notify_on", "x")
				w.fails(codec.InvalidArgument, "has no watches", "watch", daemon.ID, "--pattern", "x")
			}
			equal(t, w.service("keeper"), oldKeeper)

			daemonProcess := proc.Identify(*w.get(daemon.ID).PID)
			w.ok("down")
			equal(t, []bool{oldKeeper.Alive(), daemonProcess.Alive()}, []bool{false, false})
		})
	}
}

func wantExit(t *testing.T, result codec.Result, exitCode int, output string) {
	t.Helper()
	equal(t, []any{result.Cause, result.ExitCode, result.Result}, []any{codec.Exited, &exitCode, output})
}

// TestReleasedHomeOpens is TestStoredHomesOpen for a home that the released binary has just written.
func TestReleasedHomeOpens(t *testing.T) {
	checkHome(t, writeHome(newWorld(t).released(), ""))
}

// TestReleasedRecordsReadTheSame stores one job of each kind with the release, and then
// compares what the two binaries show of them, field by field.
func TestReleasedRecordsReadTheSame(t *testing.T) {
	w := newWorld(t)
	old := w.released()
	old.as("runner").ok("up", "--allow", "alice", "--pool", "served")
	dead := old.finished("echo dead")
	old.ok("session", "new")

	ended := []string{
		old.finished("echo failed; exit 7", "--request_id", "once"),
		old.finished("kill -KILL $$"),
		old.finished("sleep 600", "--max_duration_ms", "100"),
		old.finished("echo on a terminal", "--pty"),
		old.finished(`echo '{"n":1}' >"$JOBCAR_RESULT"`, "--agent_id", "valid", "--schema", w.write("schema.json", []byte(`{"required":["n"]}`))),
		old.finished("echo remote", "--on", "runner"),
		old.finished("echo pooled", "--pool", "served"),
	}
	eventually(t, "the results are pending", func() bool { return reply[codec.Session](old, "session", "show").Pending == len(ended) })
	waiting := old.start("echo waited", "--pool", "unserved")
	stopped := old.ready(old.daemon(echoDaemon, "--ready_log", "^up", "--env", "KEPT=first")).ID
	old.ok("daemon", "stop", stopped)
	crashed := old.ready(old.daemon(echoDaemon, "--ready_log", "^up")).ID
	old.ok("input", crashed, "--text", "fail\n")
	old.awaitEnd(crashed)
	old.as("runner").ok("hub", "send", "alice", "a message")
	eventually(t, "the notice and the message are pending", func() bool {
		return reply[codec.Session](old, "session", "show").Pending == len(ended)+2
	})

	questions := [][]string{{"list"}, {"daemon", "list"}, {"dead", "list"}, {"get", dead}, {"get", stopped}, {"get", crashed}}
	for _, id := range ended {
		questions = append(questions, []string{"get", id}, []string{"result", id}, []string{"output", id})
	}
	var answers []any
	for _, question := range questions {
		answers = append(answers, reply[any](old, question...))
	}
	runnerSidecar, runnerKeeper := old.as("runner").service("sidecar"), old.as("runner").service("keeper")
	runnerKeeper.Signal(syscall.SIGKILL)
	runnerSidecar.Signal(syscall.SIGKILL)
	old.kill("keeper", "sidecar", "broker")

	w.as("runner").ok("up")
	for i, question := range questions {
		keepsFields(t, strings.Join(question, " "), answers[i], reply[any](w, question...))
	}
	equal(t, w.start("true", "--request_id", "once"), ended[0])
	batch := w.receives(append(ended, crashed)...)
	equal(t, []any{batch.Results[len(ended)].DaemonEvent, batch.Messages[0].Text}, []any{codec.DaemonExited, "a message"})

	w.ok("daemon", "restart", stopped, "--env", "KEPT=second")
	w.awaitLine(stopped, "^up", 2)
	equal(t, w.ok("logs", stopped), "up first\nup second\n")
	w.ok("daemon", "stop", stopped)
	w.as("runner").ok("up", "--pool", "unserved")
	wantExit(t, *reply[codec.WaitReply](w, "wait", waiting).Result, 0, "waited\n")
}

// keepsFields checks that the JSON value after has all that before had. Its objects may have more fields.
func keepsFields(t *testing.T, path string, before, after any) {
	t.Helper()
	switch before := before.(type) {
	case map[string]any:
		object, _ := after.(map[string]any)
		for name, value := range before {
			if _, found := object[name]; !found {
				t.Errorf("%s.%s was %v, and is missing", path, name, value)
				continue
			}
			keepsFields(t, path+"."+name, value, object[name])
		}
	case []any:
		list, _ := after.([]any)
		if len(list) != len(before) {
			t.Errorf("%s had %d items, and has %d", path, len(before), len(list))
			return
		}
		for i := range before {
			keepsFields(t, path+"."+strconv.Itoa(i), before[i], list[i])
		}
	default:
		if !reflect.DeepEqual(before, after) {
			t.Errorf("%s was %v, and is %v", path, before, after)
		}
	}
}

// TestReleasedFleetOpens fills the streams of a fleet that the release set up, and then upgrades
// the hub, the runner or both. All keep the release's credentials.
func TestReleasedFleetOpens(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name                       string
		newHub, newRunner, newHome bool
	}{
		{name: "new hub", newHub: true},
		{name: "new runner", newRunner: true},
		{name: "both new", newHub: true, newRunner: true},
		{name: "new hub on another machine", newHub: true, newHome: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			admin := newWorld(t)
			f := initFleet(admin.released(), "--listen", "127.0.0.1:"+strconv.Itoa(freePorts(t, 1)[0]))
			f.startNodes()
			hubCreds := f.creds("hub", "--submit", "gpu")
			newHub, newRunner := f.machine("hub", hubCreds), f.member("runner", "--serve", "gpu")
			hub, runner := newHub.released(), newRunner.released()
			runner.ok("up", "--allow", "hub", "--pool", "gpu", "--pool_jobs", "1")

			consumed := hub.start("echo consumed", "--pool", "gpu")
			hub.receives(consumed)
			dead := hub.finished("echo dead", "--on", "runner")
			hub.ok("session", "new")
			eventually(t, "there is a dead letter", func() bool { return len(hub.dead()) == 1 })
			offered := hub.finished("echo offered; exit 1", "--on", "runner")
			offer := hub.inbox("--manual_ack", "--wait_ms", "60000")
			pending := hub.finished("echo pending; exit 2", "--pool", "gpu")
			runner.ok("hub", "send", "hub", "a message")
			eventually(t, "they are pending", func() bool { return reply[codec.Session](hub, "session", "show").Pending == 3 })

			// The running job takes the runner's one pool slot, so the others stay queued.
			g := admin.gate()
			running := hub.start("echo before; "+g.wait()+"; echo after; exit 3", "--pool", "gpu")
			open := g.reached()
			noteRun := fmt.Sprintf(`echo $JOBCAR_JOB_ID >>'%s'; `, admin.path("ran"))
			queued := hub.start(noteRun+`echo "$KEPT"; exit 4`, "--pool", "gpu", "--env", "KEPT=env", "--request_id", "once")
			withdrawn := hub.start(noteRun, "--pool", "gpu")
			equal(t, hub.get(queued).Status, codec.Queued)

			if c.newHome {
				hub.ok("down")
				newHub = f.machine("hub", hubCreds)
			}
			if c.newHub {
				hub = newHub
				hub.ok("up")
			}
			if c.newRunner {
				runner = newRunner
				runner.ok("up")
			}

			again := hub.receives(offered)
			equal(t, []any{again.DeliveryID, again.Redelivered}, []any{offer.DeliveryID, true})
			wantExit(t, again.Results[0], 1, "offered\n")
			batch := hub.receives(pending)
			wantExit(t, batch.Results[0], 2, "pending\n")
			equal(t, batch.Messages[0].Text, "a message")
			equal(t, hub.dead(), map[string]codec.Reason{dead: codec.StaleEpoch})
			if c.newHub {
				equal(t, [][]codec.File{again.Results[0].Files, batch.Results[0].Files}, [][]codec.File{{}, {}})
			}
			lacks(t, hub.ok("dead", "list"), `"files":null`)
			hub.ok("adopt", dead)
			wantExit(t, hub.receives(dead).Results[0], 0, "dead\n")

			equal(t, hub.start("true", "--pool", "gpu", "--request_id", "once"), queued)
			equal(t, reply[codec.StopReply](hub, "stop", withdrawn).Job.Status, codec.Cancelled)
			open()
			results := hub.collect(3)
			wantExit(t, results[running], 3, "before\nafter\n")
			wantExit(t, results[queued], 4, "env\n")
			equal(t, results[withdrawn].Cause, codec.Stopped)
			equal(t, hub.ok("logs", running), "before\nafter\n")

			runsNewJobs := func(hub *world) {
				for _, where := range [][]string{{"--pool", "gpu"}, {"--on", "runner"}} {
					id := hub.start("cat; exit 5", append(where, "--stdin_file", hub.write("stdin", []byte("stdin")))...)
					wantExit(t, hub.receives(id).Results[0], 5, "stdin")
				}
			}
			runsNewJobs(hub)
			daemon := hub.ready(hub.daemon(echoDaemon, "--on", "runner", "--ready_log", "^up"))
			hub.ok("input", daemon.ID, "--text", "fail\n")
			equal(t, *hub.receivesNotices(daemon.ID, codec.DaemonExited)[0].ExitCode, 9)

			if c.newHub && c.newRunner {
				// The changelog's last step: new credentials, for the runner first.
				f.world = admin
				runner.ok("up", "--creds", f.creds("runner", "--serve", "gpu"))
				hub.ok("up", "--creds", f.creds("hub", "--submit", "gpu"))
				runsNewJobs(hub)
				equal(t, streamInfo(t, f.dial("operator"), subjects.QueuedStream).State.LastSeq, 1)
			}
			hub.inboxIsEmpty()
			equal(t, readFile(t, admin.path("ran")), queued+"\n")
		})
	}
}
