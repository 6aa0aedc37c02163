package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

const riverSetup = "the least `FetchCooldown`, LISTEN/NOTIFY, minimal WAL; `RecordOutput`, then `JobCompleteTx`, or if early River's batched completion"

func riverVersion() string {
	return moduleVersion("github.com/riverqueue/river") + ", PostgreSQL " + versionOf("postgres", "--version")
}

func (queuedJob) Kind() string { return "shell" }

func openRiver(ctx context.Context, spec Spec) (opened, error) {
	pool, err := startRiverDatabase(ctx, spec.Dir)
	if err != nil {
		return opened{}, err
	}
	q := &queue{early: spec.Way == early}
	client, err := startRiverWorkers(ctx, pool, func(ctx context.Context, job *river.Job[queuedJob]) error {
		return q.work(job.Args, func(output []byte) error { return storeInRiver(ctx, pool, job, string(output), q.early) })
	})
	q.enqueue = func(ctx context.Context, e queuedJob) error {
		_, err := client.Insert(ctx, e, nil)
		return err
	}
	q.enqueueAll = func(ctx context.Context, jobs []queuedJob) error {
		rows := make([]river.InsertManyParams, len(jobs))
		for i, e := range jobs {
			rows[i].Args = e
		}
		_, err := client.InsertMany(ctx, rows)
		return err
	}
	return q.opened(), err
}

func startRiverDatabase(ctx context.Context, dir string) (*pgxpool.Pool, error) {
	pool, err := startPostgres(ctx, dir)
	if err != nil {
		return nil, err
	}
	migrator, err := rivermigrate.New(riverpgxv5.New(pool), &rivermigrate.Config{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
	return pool, err
}

func startRiverWorkers[T river.JobArgs](ctx context.Context, pool *pgxpool.Pool, work func(context.Context, *river.Job[T]) error) (*river.Client[pgx.Tx], error) {
	registry := river.NewWorkers()
	river.AddWorker(registry, river.WorkFunc(work))
	client, err := river.NewClient(riverpgxv5.New(pool), &river.Config{
		Queues:  map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: workers}},
		Workers: registry, Logger: slog.New(slog.DiscardHandler),
		FetchCooldown: river.FetchCooldownMin, FetchPollInterval: max(*poll, river.FetchPollIntervalMin),
	})
	if err != nil {
		return nil, err
	}
	return client, client.Start(ctx)
}

// storeInRiver completes a job with its output. If batched, it leaves that to River, which does it up to 250 ms later.
func storeInRiver[T river.JobArgs](ctx context.Context, pool *pgxpool.Pool, job *river.Job[T], output string, batched bool) error {
	if err := river.RecordOutput(ctx, output); err != nil || batched {
		return err
	}
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		_, err := river.JobCompleteTx[*riverpgxv5.Driver](ctx, tx, job)
		return err
	})
}

func startPostgres(ctx context.Context, dir string) (*pgxpool.Pool, error) {
	postgres, err := program("postgres")
	if err == nil {
		postgres, err = filepath.EvalSymlinks(postgres) // to find the initdb of the same version
	}
	if err != nil {
		return nil, err
	}
	data := filepath.Join(dir, "data")
	initdb := exec.Command(filepath.Join(filepath.Dir(postgres), "initdb"), "-D", data, "-U", "bench", "--auth=trust", "--no-locale", "-E", "UTF8")
	server := exec.Command(postgres, "-D", data, "-k", dir, "--listen_addresses=", "--fsync=on", "--synchronous_commit=on",
		"--wal_sync_method=fdatasync", "--wal_level=minimal", "--max_wal_senders=0", "--max_wal_size=4GB", "--jit=off")
	initdb.Dir = dir
	server.Dir = dir
	if os.Geteuid() == 0 { // which PostgreSQL refuses
		const nobody = 65534
		initdb.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		server.SysProcAttr = initdb.SysProcAttr
		err = os.Chown(dir, nobody, nobody)
	}
	if err := errors.Join(err, complete(initdb)); err != nil {
		return nil, err
	}
	pool, err := pgxpool.New(ctx, fmt.Sprintf("host='%s' port=5432 user=bench dbname=postgres pool_max_conns=%d", dir, 2*inFlight+2))
	if err != nil {
		return nil, err
	}
	return pool, serve(ctx, server, dir, func() error { return pool.Ping(ctx) })
}
