package integration

import (
	"os"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
)

// confinedCaller has a sandbox program that gives its name, and the value of
// $GIVEN that the program itself saw, to what it runs.
func (w *world) confinedCaller(name string) *protocol.Caller {
	return &protocol.Caller{
		Dir: w.dir, Env: strings.Join(w.env, "\x00"),
		Sandbox: []string{"/bin/sh", "-c", `export BOX="$0[$GIVEN]"; exec "$@"`, name},
	}
}

func TestQueuedJobStaysConfined(t *testing.T) {
	w := newWorld(t, "JOBCAR_MAX_JOBS=1")
	g := w.gate()
	w.start(g.wait())
	p := codec.StartParams{
		Command: `printf %s "$BOX $GIVEN"`, Description: "a test job", Background: true,
		Env: map[string]string{"GIVEN": "it's $here"},
	}
	c := w.client()
	confined := protocol.WithCaller(t.Context(), w.confinedCaller("box"))
	started, err := c.Start(confined, p)
	check(t, err)
	equal(t, []any{started.Status, started.Sandboxed}, []any{codec.Queued, true})
	for _, place := range []*string{&p.On, &p.Pool} {
		*place = "elsewhere"
		_, err = c.Start(confined, p)
		equal(t, codec.PermissionDenied.Is(err), true)
		*place = ""
	}
	w.kill("sidecar", "keeper")
	equal(t, reply[codec.WaitReply](w, "wait", started.JobID).Result.Result, "box[] it's $here")
}

func TestDaemonStaysConfined(t *testing.T) {
	w := newWorld(t)
	c := w.client()
	check(t, os.WriteFile(w.path("first"), nil, 0o600))
	d, err := c.StartDaemon(protocol.WithCaller(t.Context(), w.confinedCaller("box")), codec.DaemonStartParams{
		Command: `echo "in $BOX"; rm first 2>/dev/null || exec sleep 600`, Description: "a test daemon",
		DaemonSpec: codec.DaemonSpec{Restart: "always", ReadyLog: "in"},
	})
	check(t, err)
	w.awaitLine(d.ID, "in", 2)
	w.ok("daemon", "restart", d.ID)
	w.awaitLine(d.ID, "in", 3)
	w.ok("daemon", "stop", d.ID)
	w.ok("daemon", "restart", d.ID)
	w.awaitLine(d.ID, "in", 4)
	restart := codec.DaemonRestartParams{DaemonRef: codec.DaemonRef{JobID: d.ID}}
	inNewSandbox := protocol.WithCaller(t.Context(), w.confinedCaller("new"))
	_, err = c.RestartDaemon(inNewSandbox, restart)
	check(t, err)
	w.awaitLine(d.ID, "in", 5)
	equal(t, w.ok("logs", d.ID), strings.Repeat("in box[]\n", 4)+"in new[]\n")

	restart.JobID = w.daemon("echo up; exec sleep 600", "--ready_log", "up").ID
	_, err = c.RestartDaemon(inNewSandbox, restart)
	equal(t, codec.PermissionDenied.Is(err), true)
}
