package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"time"

	restate "github.com/restatedev/sdk-go"
	"github.com/restatedev/sdk-go/ingress"
	"github.com/restatedev/sdk-go/server"
)

const restateSetup = "one partition a core; one call with an idempotency key, to a handler with no step; a group is 256 calls at a time"

func restateVersion() string {
	return versionOf("restate-server", "--version") + ", SDK " + moduleVersion("github.com/restatedev/sdk-go")
}

func openRestate(ctx context.Context, spec Spec) (opened, error) {
	path, err := program("restate-server")
	if err != nil {
		return opened{}, err
	}
	if err := raiseLoopback(); err != nil {
		return opened{}, err
	}
	admin := freeAddress()
	front := freeAddress()
	worker := freeAddress()
	node := freeAddress()
	cmd := exec.Command(path, "--no-logo", "--listen-mode=tcp", "--bind-ip=127.0.0.1", "--advertised-host=127.0.0.1")
	cmd.Dir = spec.Dir
	// The environment comes last, so that other tuning can be tried.
	cmd.Env = append([]string{
		"RESTATE_BIND_ADDRESS=" + node, "RESTATE_ADMIN__BIND_ADDRESS=" + admin, "RESTATE_INGRESS__BIND_ADDRESS=" + front,
		"RESTATE_DISABLE_TELEMETRY=true", "DO_NOT_TRACK=1", "RESTATE_DISABLE_PROMETHEUS=true", "RESTATE_ADMIN__DISABLE_WEB_UI=true",
		"RESTATE_LOG_FILTER=warn", "RESTATE_DEFAULT_NUM_PARTITIONS=" + strconv.Itoa(runtime.NumCPU()),
	}, os.Environ()...)
	if _, err := startWorker(spec, worker); err != nil {
		return opened{}, err
	}
	const groupInFlight = 256
	web := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: groupInFlight}, Timeout: 5 * time.Minute}
	jobs := ingress.Service[string, string](ingress.NewClient("http://"+front, ingress.WithHttpClient(web)), "jobs", "run")
	one := func(ctx context.Context) error {
		// Restate keeps the result of a call that has a key.
		return checkOutput(jobs.Request(ctx, commandFor(spec), restate.WithIdempotencyKey(rand.Text())))
	}
	err = serve(ctx, cmd, spec.Dir, func() error {
		reply, err := web.Post("http://"+admin+"/deployments", "application/json", strings.NewReader(`{"uri":"http://`+worker+`"}`))
		if err != nil {
			return err
		}
		_ = reply.Body.Close()
		if reply.StatusCode >= http.StatusMultipleChoices {
			return fmt.Errorf("registering the worker: %s", reply.Status)
		}
		return one(ctx)
	})
	return opened{one: one, many: func(ctx context.Context, n int) error { return repeatAt(ctx, groupInFlight, n, one) }}, err
}

func workRestate(ctx context.Context, address string) error {
	run := restate.NewServiceHandler(func(_ restate.Context, command string) (string, error) { return perform(command) })
	return server.NewRestate().WithLogger(slog.DiscardHandler, true).Bind(restate.NewService("jobs").Handler("run", run)).Start(ctx, address)
}
