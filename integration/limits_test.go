package integration

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
)

func (w *world) sessionDir() home.Session { return home.Home(w.home).Session(w.session) }

func TestQueue(t *testing.T) {
	w := newWorld(t, "JOBCAR_MAX_JOBS=1", "JOBCAR_MAX_QUEUED=3")
	g := w.gate()
	first := w.start(g.wait())
	a := w.start("echo a >>order")
	dropped := w.start("echo dropped >>order")
	b := w.start("echo b >>order")
	w.fails(codec.ResourceExhausted, "max_queued", "start", "true", "one too many")
	job := w.get(a)
	equal(t, []any{job.Status, job.PID, job.StartedAt}, []any{codec.Queued, (*int)(nil), (*int64)(nil)})
	equal(t, reply[codec.StopReply](w, "stop", dropped).Job.Status, codec.Cancelled)

	w.kill("sidecar")
	g.open()
	w.awaitEnd(b)
	w.receives(dropped, first, a, b)
	equal(t, readFile(t, w.path("order")), "a\nb\n")
}

func TestLargestCommandRuns(t *testing.T) {
	w := newWorld(t)
	command := "echo ok #" + strings.Repeat("x", 120<<10-9)
	equal(t, *reply[codec.StartReply](w, "start", command, strings.Repeat("d", 1024)).OutputTail, "ok\n")
	w.fails(codec.ResourceExhausted, "max_command", "start", command+"x", "d")
}

func TestForgetErasesEveryCopy(t *testing.T) {
	w := newWorld(t, "JOBCAR_MAX_JOBS=1")
	g := w.gate()
	running := w.start(g.wait())
	w.fails(codec.InvalidArgument, "still running", "forget", running)
	dead := w.start("yes hush-dead | head -n 9000")
	kept := w.start("echo kept")
	g.open()
	w.awaitEnd(kept)
	w.ok("session", "new")
	w.ok("adopt", kept)
	consumed := reply[codec.StartReply](w, "start", "echo hush-consumed", "x").ID
	pending := w.finished("echo hush-pending")

	for _, id := range []string{dead, consumed, pending} {
		w.ok("forget", id)
		w.fails(codec.NotFound, id, "get", id)
	}
	for path, text := range filesUnder(t, w.home) {
		if bytes.Contains(text, []byte("hush-")) {
			t.Errorf("%s still has a trace", path)
		}
	}
	w.ok("down")
	equal(t, w.dead(), map[string]codec.Reason{running: codec.StaleEpoch})
	w.receives(kept)
	contains(t, strings.Join(w.history(pending), " "), "forgotten")
}

func TestUnconsumedResultsExpire(t *testing.T) {
	w := newWorld(t, "JOBCAR_DEAD_RETENTION=3s", "JOBCAR_RETENTION=1ms")
	dead := w.finished("seq 9000")
	w.ok("session", "new")
	pending := w.finished("echo pending")
	consumed := reply[codec.StartReply](w, "start", "seq 9000", "x").ID
	eventually(t, "the unconsumed jobs are gone", func() bool { return reply[codec.JobList](w, "list").Total == 1 })
	w.inboxIsEmpty()
	equal(t, w.dead(), map[string]codec.Reason{})
	for path := range filesUnder(t, w.home) {
		lacks(t, path, dead, pending)
	}
	// A consumed result stays for at least a minute, and its ledger entry for longer.
	contains(t, w.ok("read", "agent://"+consumed), "\n9000\n")
	contains(t, strings.Join(w.history(consumed), " "), "consumed")
}

func TestDiskCap(t *testing.T) {
	w := newWorld(t, "JOBCAR_MAX_DISK=7MiB")
	const twoMegabytes = "yes | head -c 1000000" // once as output, once as text
	dead := w.as("bob").finished(twoMegabytes)
	w.as("bob").ok("session", "new")
	var kept []string
	for {
		out, err := w.try("start", "--background", "--command", twoMegabytes, "--description", "fill")
		if err != nil {
			wantFailure(t, out, codec.ResourceExhausted, "max_disk")
			break
		}
		kept = append(kept, decode[codec.StartReply](t, out).ID)
		w.awaitEnd(kept[len(kept)-1])
		if len(kept) > 5 {
			t.Fatal("nothing was refused")
		}
	}
	// Another session's dead letter gave up its output, but not its result.
	w.as("bob").fails(codec.NotFound, "max_disk", "logs", dead)
	contains(t, reply[codec.Result](w.as("bob"), "result", dead).Result, "y\ny\n")
	for _, id := range kept {
		equal(t, len(w.ok("read", "agent://"+id)), 1000000)
	}
	w.receives(kept...)
	w.ok("forget", kept[0])
	w.ok("run", "true")
}

func TestFloodStaysBounded(t *testing.T) {
	w := newWorld(t)
	flood := w.start("yes")
	eventually(t, "the ring has wrapped many times", func() bool {
		w.ok("run", "true")
		return reply[codec.Output](w, "output", flood, "--max_bytes", "1").Size > 200_000_000
	})
	if size := home.Home(w.home).Size(t.Context()); size > 12_000_000 {
		t.Errorf("the home holds %d bytes", size)
	}
	if rss := residentBytes(t, w.service("keeper")); rss > 100<<20 {
		t.Errorf("the keeper holds %d bytes", rss)
	}
	w.ok("logs", flood, "--lines", "1")
	w.ok("stop", flood)
}

func TestLogsAreBounded(t *testing.T) {
	w := newWorld(t)
	conn := w.bus()
	for range 2000 { // each is logged, and refused
		check(t, conn.PublishRequest("jobcar.req.alice.alice.list", strings.Repeat("x", 2000), nil))
	}
	raw(t, conn, "alice.alice.list", "")
	log := w.sessionDir().Sidecar().Path("log")
	if now, before := len(readFile(t, log)), len(readFile(t, log+".1")); now > 1<<20 || before > 1<<20 || now+before < 1<<20-5000 {
		t.Errorf("the logs have %d and %d bytes", now, before)
	}
}

type diagnosis struct {
	OK     bool
	Checks []struct {
		Name, Detail, Fix string
		OK                bool
	}
}

// diagnose runs doctor, which must fail, and returns the first failure.
func (w *world) diagnose(flags ...string) string {
	w.t.Helper()
	out, err := w.try(append(flags, "doctor")...)
	for _, c := range decode[diagnosis](w.t, out).Checks {
		if !c.OK && err != nil && c.Fix != "" {
			return c.Name + ": " + c.Detail
		}
	}
	w.t.Fatalf("doctor found nothing: %s", out)
	return ""
}

func TestDoctor(t *testing.T) {
	w := newWorld(t)
	id := w.finished("true")
	d := reply[diagnosis](w, "doctor")
	equal(t, []any{d.OK, d.Checks[len(d.Checks)-1].Name}, []any{true, "job"})
	equal(t, reply[codec.JobList](w, "list").Total, 1)
	w.receives(id)

	contains(t, w.diagnose("--home", os.DevNull), "home: ")
	contains(t, w.with("JOBCAR_SHELL=missing").diagnose(), "settings: ", "missing")
	contains(t, w.with("JOBCAR_MAX_DISK=1KiB").diagnose(), "disk: ")
	contains(t, w.diagnose("--server", "nats://127.0.0.1:1", "--trusted_bus"), "bus: ", "127.0.0.1:1")
	contains(t, w.as("bob").with("JOBCAR_SHELL=false").diagnose(), "job: ", "exit code 1")
}

func spoil(t *testing.T, path string, change func([]byte) []byte) {
	t.Helper()
	check(t, os.WriteFile(path, change([]byte(readFile(t, path))), 0o600))
}

func TestDamagedJournalKeepsTheRest(t *testing.T) {
	w := newWorld(t)
	// A sidecar archives its journal once, soon after it starts, so a job that is
	// in the journal alone may take a second try.
	var ids []string
	var marker string
	for archived := true; archived; {
		marker = codec.RandomToken()
		ids = append(ids, w.finished("echo "+marker), w.finished("echo last"))
		w.inbox("--peek")
		sidecar := w.service("sidecar")
		sidecar.Signal(syscall.SIGSTOP)
		if archived = strings.Contains(readFile(t, w.sessionDir().File("jobs.db")), marker); archived {
			sidecar.Signal(syscall.SIGCONT)
		}
	}
	w.kill("keeper", "sidecar")
	spoil(t, w.sessionDir().File("jobs.journal"), func(b []byte) []byte { return bytes.ReplaceAll(b, []byte(marker), []byte("damaged here")) })
	w.receives(ids...)
	equal(t, reply[codec.JobList](w, "list").Total, len(ids)-1)
	contains(t, w.diagnose(), "store: ", "damaged")
}

func TestUnreadableStateIsRefused(t *testing.T) {
	w := newWorld(t)
	id := w.finished("echo kept")
	garbage := func(b []byte) []byte { return bytes.Repeat([]byte("?"), len(b)) }
	for path, c := range map[string]struct {
		change  func([]byte) []byte
		mention string
	}{
		w.sessionDir().File("jobs.db"):                                               {garbage, "jobs.db is damaged"},
		w.sessionDir().File("jobs.journal"):                                          {garbage, "jobs.journal is damaged"},
		filepath.Join(w.home, "format"):                                              {func([]byte) []byte { return []byte("2\n") }, "upgrade jobcar"},
		filepath.Join(w.home, "broker/jetstream/$G/streams/JOBCAR_RESULTS/meta.inf"): {garbage, "JOBCAR_RESULTS"},
	} {
		w.ok("down")
		whole := readFile(t, path)
		spoil(t, path, c.change)
		w.fails(codec.Internal, c.mention, "inbox")
		spoil(t, path, func([]byte) []byte { return []byte(whole) })
	}
	w.receives(id)
}

func TestTornWriteInTheBrokersStore(t *testing.T) {
	w := newWorld(t)
	w.ok("run", "true")
	id := w.finished("echo kept")
	w.inbox("--peek")
	w.kill("sidecar", "keeper", "broker")
	blocks, err := filepath.Glob(filepath.Join(w.home, "broker/jetstream/*/streams/*/msgs/*.blk"))
	check(t, err)
	for _, block := range blocks {
		spoil(t, block, func(b []byte) []byte { return append(b, b[:min(len(b), 40)]...) })
	}
	w.receives(id)
}
