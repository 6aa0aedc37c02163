package main

import (
	"context"
	"crypto/rand"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"time"

	"github.com/cenkalti/backoff/v4"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/activity"
	temporal "go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/worker"
)

const temporalSetup = "the development server, on SQLite; a standalone activity, with no workflow; one task queue partition; a group has at most 200 jobs, 64 at a time"

func temporalVersion() string {
	path, _ := program("temporal")
	said, _ := exec.Command(path, "--version").Output()
	return regexp.MustCompile(`Server [\d.]+`).FindString(string(said)) + ", SDK " + moduleVersion("go.temporal.io/sdk")
}

func dialTemporal(ctx context.Context, address string) (temporal.Client, error) {
	return temporal.DialContext(ctx, temporal.Options{
		HostPort: address, Logger: log.NewStructuredLogger(slog.New(slog.DiscardHandler)), WorkerHeartbeatInterval: -1,
	})
}

func openTemporal(ctx context.Context, spec Spec) (opened, error) {
	path, err := program("temporal")
	if err != nil {
		return opened{}, err
	}
	address := freeAddress()
	host, port, _ := net.SplitHostPort(address)
	cmd := exec.Command(path, "server", "start-dev", "--headless", "--ip", host, "--port", port, "--log-level", "error",
		"--disable-config-file", "--disable-config-env", "--db-filename", filepath.Join(spec.Dir, "temporal.db"),
		"--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=FULL")
	for _, setting := range []string{
		"activity.enableStandalone=true", "history.enableChasm=true",
		"matching.numTaskqueueReadPartitions=1", "matching.numTaskqueueWritePartitions=1",
	} {
		cmd.Args = append(cmd.Args, "--dynamic-config-value", setting)
	}
	cmd.Env = append(os.Environ(), "TEMPORAL_VERSION_CHECK_DISABLED=1")
	var c temporal.Client
	start := func(ctx context.Context, id string) (temporal.ActivityHandle, error) {
		return c.ExecuteActivity(ctx, temporal.StartActivityOptions{
			ID: id, TaskQueue: benchPool, ScheduleToCloseTimeout: 5 * time.Minute,
			StartToCloseTimeout:      10 * time.Second, // after which a task that never reached the worker is sent again
			ActivityIDConflictPolicy: enums.ACTIVITY_ID_CONFLICT_POLICY_USE_EXISTING,
		}, "run", commandFor(spec))
	}
	err = serve(ctx, cmd, spec.Dir, func() (err error) {
		if c == nil {
			if c, err = dialTemporal(ctx, address); err != nil {
				return err
			}
		}
		_, err = start(ctx, rand.Text()) // fails until the namespace is there
		return err
	})
	if err != nil {
		return opened{}, err
	}
	one := func(ctx context.Context) error {
		id := rand.Text()
		var output string
		// An overloaded server lets calls run into the SDK's deadline of 10 s.
		err := backoff.Retry(func() error {
			handle, err := start(ctx, id)
			if err != nil {
				return err
			}
			return handle.Get(ctx, &output)
		}, backoff.WithContext(backoff.WithMaxRetries(&backoff.ZeroBackOff{}, 10), ctx))
		return checkOutput(output, err)
	}
	_, err = startWorker(spec, address)
	return opened{one: one, many: func(ctx context.Context, n int) error { return repeatAt(ctx, poolInFlight, n, one) }}, err
}

func workTemporal(ctx context.Context, address string) error {
	c, err := dialTemporal(ctx, address)
	if err != nil {
		return err
	}
	w := worker.New(c, benchPool, worker.Options{
		DisableWorkflowWorker: true, MaxConcurrentActivityExecutionSize: workers, MaxConcurrentActivityTaskPollers: workers / 4,
	})
	w.RegisterActivityWithOptions(perform, activity.RegisterOptions{Name: "run"})
	return w.Start()
}
