package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/sidecar/client"
)

// startPool starts servers, and returns two sessions on them. Neither has a sidecar yet.
func startPool(ctx context.Context, spec Spec) (hub, runner *rig, err error) {
	s, err := startServers(ctx, spec.Binary, filepath.Join(spec.Dir, "fleet"), spec.Servers)
	if err != nil {
		return nil, nil, err
	}
	defer s.Close()
	hub = newRig(spec.Binary, spec.Dir)
	runner = newRig(spec.Binary, spec.Dir)
	return hub, runner, errors.Join(s.join(hub), s.join(runner))
}

func openPool(ctx context.Context, spec Spec) (opened, error) {
	hub, runner, err := startPool(ctx, spec)
	if err != nil {
		return opened{}, err
	}
	var worker *os.Process
	o := opened{close: func() {
		if worker != nil { // first, or it would complain that its sidecar has gone
			_ = worker.Kill()
		}
		hub.close()
		runner.close()
	}}
	job := nothing
	if spec.Way == workerTasks {
		job = codec.StartParams{Input: `""`, Background: true}
		if _, err = runner.jobcar("up"); err == nil {
			worker, err = startWorker(spec, runner.home)
		}
	} else {
		_, err = runner.jobcar("up", "--pool", benchPool, "--pool_jobs", strconv.Itoa(workers))
	}
	if err != nil {
		return o, err
	}
	job.Pool = benchPool
	c, err := hub.connect(ctx)
	o.one = clientJob(c, job)
	o.many = func(ctx context.Context, n int) error { return runGroup(ctx, c, job, n) }
	return o, err
}

func workPool(ctx context.Context, home string) error {
	c, err := client.Connect(ctx, client.Options{Home: home, Session: filepath.Base(home), NoStart: true})
	if err != nil {
		return err
	}
	defer c.Close()
	return c.Work(ctx, client.WorkOptions{Pool: benchPool, Concurrency: workers}, func(context.Context, *client.Task) (any, error) {
		return perform("")
	})
}

// runGroup starts a group of n jobs, and consumes all of their results.
func runGroup(ctx context.Context, c *client.Client, job codec.StartParams, n int) error {
	name := codec.RandomToken()[:12]
	lines := make([]codec.StartParams, n)
	for i := range lines {
		lines[i] = codec.StartParams{Command: job.Command, Input: job.Input}
	}
	p := codec.GroupStartParams{GroupRef: codec.GroupRef{Name: name}, StartParams: codec.StartParams{Pool: job.Pool}}
	if _, err := c.StartGroup(ctx, p, lines...); err != nil {
		return err
	}
	completed := 0
	_, err := c.WaitGroup(ctx, name, 30*time.Minute, func(batch *codec.GroupWaitReply) error {
		for _, result := range batch.Results {
			if result.Status == codec.Completed {
				completed++
			}
		}
		return nil
	})
	if err == nil && completed != n {
		return fmt.Errorf("%d jobs of %d were delivered as completed", completed, n)
	}
	return err
}
