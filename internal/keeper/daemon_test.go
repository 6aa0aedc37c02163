package keeper

import (
	"testing"

	"github.com/jobcar/jobcar/codec"
)

func (f *fixture) daemonJob(script, restart string) Spawn {
	job := f.shellJob("daemon", script)
	spec := codec.DaemonSpec{ReadyLog: "ready", ReadyTimeoutMS: testTimeout.Milliseconds(), Restart: restart}
	job.Daemon = &DaemonStart{Spec: spec, Incarnation: "first", StartsRequested: 1}
	return job
}

// readyAfter matches a daemon that is ready after the given number of restarts.
func readyAfter(restarts int) func(Report) bool {
	return func(r Report) bool { return r.Daemon.Ready && r.Daemon.Restarts == restarts }
}

func TestDaemonRestartsOncePerRequest(t *testing.T) {
	f := newFixture(t)
	f.link.Spawn(f.daemonJob("echo ready; exec sleep 600", "no"))
	first := f.await("daemon", readyAfter(0))

	f.link.Restart("daemon", 2, []string{"/bin/sh", "-c", "echo ready again; exec sleep 600"})
	second := f.await("daemon", readyAfter(1))
	if first.Process.Alive() || !second.Process.Alive() || second.Daemon.StartsAnswered != 2 {
		t.Errorf("%+v was followed by %+v, %+v", first.Process, second.Process, second.Daemon)
	}

	f.link.Restart("daemon", 2, nil) // as a new sidecar would repeat it
	f.link.Restart("daemon", 3, nil)
	f.await("daemon", func(r Report) bool { return r.Daemon.Ready && r.Daemon.StartsAnswered == 3 })
	f.link.Stop("daemon")
	last := f.await("daemon", ended)
	if last.Outcome.Cause != codec.Stopped || last.Daemon.Restarts != 2 {
		t.Errorf("got %+v, %+v", last.Outcome, last.Daemon)
	}
	if got := f.output("daemon"); got != "ready\nready again\nready again\n" {
		t.Errorf("got %q", got)
	}
}

func TestFailedDaemonIsRestartedWithNumberedEvents(t *testing.T) {
	f := newFixture(t)
	f.link.Spawn(f.daemonJob("[ -e ran ] || { : >ran; exit 7; }; echo ready; exec sleep 600", "on-failure"))
	events := f.await("daemon", readyAfter(1)).Daemon.Events
	if len(events) != 2 {
		t.Fatalf("got %+v", events)
	}
	if e := events[0]; e.Number != 1 || e.Kind != codec.DaemonRestarting || *e.Outcome.ExitCode != 7 {
		t.Errorf("the first event is %+v", e)
	}
	if e := events[1]; e.Number != 2 || e.Kind != codec.DaemonReady {
		t.Errorf("the second event is %+v", e)
	}
}
