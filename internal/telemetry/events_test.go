package telemetry

import (
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/subjects"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOwnerElsewhereHearsOfEveryChangeButTheEnd(t *testing.T) {
	srv, err := server.NewServer(&server.Options{DontListen: true, NoSigs: true})
	check(t, err)
	srv.Start()
	defer srv.WaitForShutdown()
	defer srv.Shutdown()
	conn, err := nats.Connect("", nats.InProcessServer(srv))
	check(t, err)
	defer conn.Close()
	heard := make(chan *nats.Msg, 10)
	_, err = conn.ChanSubscribe(">", heard)
	check(t, err)

	events := NewEvents(conn, "runner", &settings.Settings{}, nil)
	rec := job.Record{ID: "job", Ownership: job.Ownership{Owner: "owner"}, State: job.State{Status: codec.Running}}
	events.JobChanged(rec)
	rec.End(codec.Outcome{Cause: codec.Stopped}, 1)
	events.JobChanged(rec)
	events.Flush()
	check(t, conn.Publish("last", nil))
	for _, want := range []string{
		subjects.Event("owner", "job", "running", "runner"), subjects.JobUpdate("owner", "runner"), subjects.Event("owner", "job", "cancelled", "runner"), "last",
	} {
		if got := (<-heard).Subject; got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
}
