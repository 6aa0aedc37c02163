package integration

import (
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
)

func TestTheSameDaemonStartsOnce(t *testing.T) {
	w := newWorld(t)
	const command = "echo up; exec sleep 600"
	args := []string{"daemon", "start", command, "serve", "--ready_log", "up"}
	start := func(w *world, flags ...string) codec.DaemonReply {
		return reply[codec.DaemonReply](w, append(args, flags...)...)
	}
	other := w.spawn(append(args, "--env", "KEY=s3cret")...)
	first := start(w, "--env", "KEY=s3cret")
	second := decode[codec.DaemonReply](t, other.line())
	equal(t, second.ID, first.ID)
	equal(t, second.Reused, !first.Reused)

	plain := start(w)
	for _, differing := range []codec.DaemonReply{plain, start(w, "--env", "KEY=other"), start(w, "--args", "1"), start(w.in("sub"))} {
		equal(t, differing.Duplicates, codec.Duplicates{})
	}
	confined, err := w.client().StartDaemon(protocol.WithCaller(t.Context(), w.confinedCaller("box")), codec.DaemonStartParams{
		Command: command, Description: "serve", WorkingDir: w.dir, DaemonSpec: codec.DaemonSpec{ReadyLog: "up"},
	})
	check(t, err)
	equal(t, []bool{confined.Reused, confined.Sandboxed}, []bool{false, true})
	equal(t, start(w.as("bob"), "--env", "KEY=s3cret").Duplicates, codec.Duplicates{AlsoRunning: []codec.OtherDaemon{{ID: first.ID, SessionID: "alice"}}})
	for _, content := range filesUnder(t, w.home+"/sessions") {
		lacks(t, string(content), "s3cret")
	}

	t.Log("a restart with another env counts as that")
	w.ok("daemon", "stop", first.ID)
	w.ok("daemon", "restart", first.ID, "--env", "KEY=new")
	equal(t, start(w, "--env", "KEY=new").ID, first.ID)

	t.Log("a repeat may add a watch")
	equal(t, start(w, "--notify_quiet_ms", "1").ID, plain.ID)
	eventually(t, "the silence is reported", func() bool { return len(w.inbox().Events) > 0 })
}
