package sidecar_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/sidecar"
	"github.com/jobcar/jobcar/sidecar/client"
)

func TestClientNeedsNoSocket(t *testing.T) {
	car, _ := serve(t, "direct")
	target, err := local.Locate("", "direct")
	check(t, err)
	// A client that used the socket would have the sidecar put it back.
	socket := target.Dir().Sidecar().Path("sock")
	check(t, os.Remove(socket))
	c, err := car.Client(t.Context())
	check(t, err)
	defer c.Close()
	if _, err := os.Stat(socket); err == nil {
		t.Error("the client has asked for the socket")
	}

	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("FROM_CALLER", "set after the start")
	check(t, os.WriteFile("here", []byte("found, "), 0o600))
	job, err := c.Start(t.Context(), codec.StartParams{Command: `cat here; printf "$FROM_CALLER"`, Description: "look around"})
	check(t, err)
	if job.Result.Result != "found, set after the start" {
		t.Errorf("got %+v", job.Result)
	}
	*job.Result.ExitCode = 9
	if again, err := c.Result(t.Context(), job.JobID); err != nil || *again.ExitCode != 0 {
		t.Errorf("changing a reply has changed the sidecar's record: %+v, %v", again, err)
	}
}

func TestDirectClientGetsTheSocketsErrors(t *testing.T) {
	_, direct := serve(t, "refusing")
	overSocket, err := client.Connect(t.Context(), client.Options{Session: "refusing", NoStart: true})
	check(t, err)
	defer overSocket.Close()
	for _, p := range []codec.StartParams{
		{Description: "no command"},
		{Command: "true", Description: "over max_request", Env: map[string]string{"LARGE": strings.Repeat("x", 600<<10)}},
		{Command: "true", Description: "after nothing", After: []string{"nobody"}},
	} {
		_, got := direct.Start(t.Context(), p)
		_, want := overSocket.Start(t.Context(), p)
		if want == nil || got == nil || *codec.AsError(got) != *codec.AsError(want) {
			t.Errorf("%s: got %v, want %v", p.Description, got, want)
		}
	}
}

func TestDirectClientHoldsItsBatchUntilClosed(t *testing.T) {
	car, other := serve(t, "holding")
	c, err := car.Client(t.Context())
	check(t, err)
	_, err = c.Start(t.Context(), codec.StartParams{Command: "true", Description: "do nothing", Background: true})
	check(t, err)
	patient := codec.InboxParams{WaitMS: time.Minute.Milliseconds()}
	_, err = client.Consume(t.Context(), c, codec.OpInbox, patient, func(held *codec.Batch) error {
		if batch, err := client.Consume(t.Context(), other, codec.OpInbox, codec.InboxParams{}, nil); err != nil || !batch.Empty() {
			t.Errorf("while it is held, another caller gets %+v, %v", batch, err)
		}
		c.Close()
		if batch, err := client.Consume(t.Context(), other, codec.OpInbox, codec.InboxParams{}, nil); err != nil || batch.DeliveryID != held.DeliveryID {
			t.Errorf("after the close, another caller gets %+v, %v", batch, err)
		}
		return nil
	})
	if !codec.Unavailable.Is(err) {
		t.Errorf("a closed client's acknowledgement gives %v", err)
	}
}

func TestDirectClientOutlastsItsSidecar(t *testing.T) {
	car, err := sidecar.Start(t.Context(), sidecar.Config{Session: "outlasting"})
	check(t, err)
	c, err := car.Client(t.Context())
	check(t, err)
	defer c.Close()
	started := make(chan string, 1)
	ended := make(chan error)
	go func() {
		ctx := client.OnStarted(context.Background(), func(jobID string) { started <- jobID })
		_, err := c.Start(ctx, codec.StartParams{Command: "sleep 600", Description: "wait"})
		ended <- err
	}()
	jobID := <-started
	check(t, car.Detach())
	if err := <-ended; !errors.Is(err, client.ErrDown) {
		t.Errorf("a call in progress gives %v", err)
	}
	if _, err := c.Get(t.Context(), jobID); !errors.Is(err, client.ErrNotRunning) {
		t.Errorf("a later call gives %v", err)
	}
	serve(t, "outlasting")
	if job, err := c.Get(t.Context(), jobID); err != nil || job.Status != codec.Running {
		t.Errorf("with the next sidecar it gives %+v, %v", job, err)
	}
}
