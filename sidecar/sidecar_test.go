package sidecar_test

import (
	"bytes"
	"context"
	"errors"
	"log"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/cli"
	"github.com/jobcar/jobcar/sidecar"
	"github.com/jobcar/jobcar/sidecar/client"
)

func TestMain(m *testing.M) {
	if os.Getenv(doomedVariable) != "" {
		doomedHub()
	}
	home, err := os.MkdirTemp("", "jobcar-hub")
	if err = errors.Join(err, os.Setenv("JOBCAR_HOME", home)); err != nil {
		log.Fatal(err)
	}
	goleak.VerifyTestMain(m, goleak.Cleanup(func(status int) {
		os.Stdout, _ = os.OpenFile(os.DevNull, os.O_WRONLY, 0)
		status = max(status, cli.Run([]string{"--session", "hub", "down"}))
		_ = os.RemoveAll(home)
		os.Exit(status)
	}))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestManySidecarsShareAConnection(t *testing.T) {
	srv, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: t.TempDir(), NoSigs: true})
	check(t, err)
	srv.Start()
	defer srv.WaitForShutdown()
	defer srv.Shutdown()
	conn, err := nats.Connect(srv.ClientURL())
	check(t, err)
	defer conn.Close()

	if _, err := sidecar.Start(t.Context(), sidecar.Config{Session: "wary", Conn: conn}); !codec.PermissionDenied.Is(err) {
		t.Fatalf("an untrusted connection gives %v", err)
	}
	for i := range 4 {
		config := sidecar.Config{Session: "agent-" + strconv.Itoa(i), Conn: conn, Settings: sidecar.Settings{Bus: sidecar.Bus{TrustedBus: true}}}
		car, err := sidecar.Start(t.Context(), config)
		check(t, err)
		defer func() { check(t, car.Shutdown(t.Context())) }()
		if _, err := sidecar.Start(t.Context(), config); !codec.Unavailable.Is(err) {
			t.Fatalf("a second sidecar gives %v", err)
		}
		c, err := client.OverNATS(conn, config.Session, config.Session)
		check(t, err)
		job, err := c.Start(t.Context(), codec.StartParams{Command: `printf "$JOBCAR_PARENT"`, Description: "name the owner"})
		check(t, err)
		if !job.Consumed || job.Result.Result != config.Session {
			t.Errorf("got %+v", job.Taken)
		}
	}
}

func TestJobsAreLoggedOnlyWhenAskedFor(t *testing.T) {
	for level, lines := range map[string]int{"": 0, "info": 1} {
		var logged bytes.Buffer
		car, err := sidecar.Start(t.Context(), sidecar.Config{
			Session: "logging" + level, Settings: sidecar.Settings{LogLevel: level}, Logger: slog.New(slog.NewTextHandler(&logged, nil)),
		})
		check(t, err)
		c, err := car.Client(t.Context())
		check(t, err)
		_, err = c.Start(t.Context(), codec.StartParams{Command: "true", Description: "do nothing"})
		c.Close()
		check(t, errors.Join(err, car.Shutdown(t.Context())))
		if strings.Count(logged.String(), "job completed") != lines {
			t.Errorf("log_level %q logs:\n%s", level, &logged)
		}
	}
}

func TestCancelledCallConsumesNothing(t *testing.T) {
	_, c := serve(t, "cancelling")
	ctx, cancel := context.WithCancel(t.Context())
	id := make(chan string, 1)
	_, err := c.Start(client.OnStarted(ctx, func(jobID string) { id <- jobID; cancel() }), codec.StartParams{Command: "sleep 600", Description: "wait"})
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	jobID := <-id
	_, err = c.Stop(t.Context(), jobID)
	check(t, err)
	ended, err := c.Wait(t.Context(), jobID, time.Minute)
	check(t, err)
	if !ended.Consumed {
		t.Error("the cancelled call kept the result")
	}
}
