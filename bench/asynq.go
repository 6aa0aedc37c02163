package main

import (
	"context"
	"encoding/json"
	"net"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/hibiken/asynq"
)

const asynqSetup = "the output goes to the task's `ResultWriter`, and is retained"

func asynqVersion() string {
	return moduleVersion("github.com/hibiken/asynq") + ", Redis " + versionOf("redis-server", "--version")
}

func openAsynq(synced bool) func(context.Context, Spec) (opened, error) {
	return func(ctx context.Context, spec Spec) (opened, error) {
		redis, err := startRedis(ctx, spec.Dir, synced)
		if err != nil {
			return opened{}, err
		}
		client := asynq.NewClient(redis)
		q := &queue{early: spec.Way == early, enqueue: func(ctx context.Context, e queuedJob) error {
			payload, _ := json.Marshal(e)
			_, err := client.EnqueueContext(ctx, asynq.NewTask("shell", payload), asynq.Retention(24*time.Hour))
			return err
		}}
		return q.opened(), newAsynqServer(redis).Start(asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
			var e queuedJob
			if err := json.Unmarshal(task.Payload(), &e); err != nil {
				return err
			}
			return q.work(e, func(output []byte) error {
				_, err := task.ResultWriter().Write(output)
				return err
			})
		}))
	}
}

func newAsynqServer(redis asynq.RedisClientOpt) *asynq.Server {
	return asynq.NewServer(redis, asynq.Config{Concurrency: workers, TaskCheckInterval: *poll, LogLevel: asynq.FatalLevel})
}

func redisAt(socket string) asynq.RedisClientOpt {
	return asynq.RedisClientOpt{Network: "unix", Addr: socket, PoolSize: workers + inFlight}
}

func startRedis(ctx context.Context, dir string, synced bool) (asynq.RedisClientOpt, error) {
	address := redisAt(filepath.Join(dir, "socket"))
	path, err := program("redis-server")
	if err != nil {
		return address, err
	}
	server := exec.Command(path, "--port", "0", "--unixsocket", address.Addr, "--dir", dir, "--save", "")
	if synced {
		server.Args = append(server.Args, "--appendonly", "yes", "--appendfsync", "always", "--auto-aof-rewrite-percentage", "0")
	}
	return address, serve(ctx, server, dir, func() error {
		conn, err := net.Dial(address.Network, address.Addr) // the socket's file is there before Redis listens
		if err != nil {
			return err
		}
		return conn.Close()
	})
}
