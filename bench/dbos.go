package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const dbosSetup = "a queued workflow with no step; a group is enqueued in one transaction; results by `ListWorkflows`"

func dbosVersion() string {
	return moduleVersion("github.com/dbos-inc/dbos-transact-golang") + ", PostgreSQL " + versionOf("postgres", "--version")
}

// The worker and its submitter are suspended between turns, perhaps inside a transaction.
const noIdleTimeout = -1

func openDBOS(ctx context.Context, spec Spec) (opened, error) {
	pool, err := startPostgres(ctx, spec.Dir)
	if err != nil {
		return opened{}, err
	}
	address := pool.Config().ConnString()
	quiet := slog.New(slog.DiscardHandler)
	if err := dbos.Migrate(ctx, address, dbos.WithMigrateLogger(quiet)); err != nil {
		return opened{}, err
	}
	c, err := dbos.NewClient(ctx, dbos.ClientConfig{AppName: benchPool, SystemDBPool: pool, Logger: quiet, SystemDBIdleTransactionTimeout: noIdleTimeout})
	if err != nil {
		return opened{}, err
	}
	results := &poller[string]{finished: func(_ context.Context, ids []string) (map[string]string, error) {
		return finishedWorkflows(c, ids)
	}}
	o := results.opened(func(ctx context.Context, n int) (ids []string, err error) {
		enqueue := func(options ...dbos.EnqueueOption) error {
			for range n {
				handle, err := dbos.Enqueue[string](c, benchPool, "run", commandFor(spec), options...)
				if err != nil {
					return err
				}
				ids = append(ids, handle.GetWorkflowID())
			}
			return nil
		}
		if n == 1 {
			err = enqueue()
		} else {
			err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return enqueue(dbos.WithEnqueueTransaction(tx)) })
		}
		return ids, err
	})
	o.polling, err = startWorker(spec, address)
	return o, err
}

func finishedWorkflows(c dbos.Client, ids []string) (map[string]string, error) {
	workflows, err := dbos.ListWorkflows(c, dbos.WithFilterWorkflowIDs(ids...), dbos.WithFilterStatus(dbos.WorkflowStatusSuccess),
		dbos.WithFilterLoadInput(false), dbos.WithFilterLoadOutput(true))
	if err != nil {
		return nil, err
	}
	outputs := map[string]string{}
	for _, workflow := range workflows {
		var output string
		if err := json.Unmarshal(fmt.Append(nil, workflow.Output), &output); err != nil {
			return nil, fmt.Errorf("the output %v: %w", workflow.Output, err)
		}
		outputs[workflow.ID] = output
	}
	return outputs, nil
}

func workDBOS(ctx context.Context, address string) error {
	pool, err := pgxpool.New(ctx, address)
	if err != nil {
		return err
	}
	app, err := dbos.NewContext(ctx, dbos.Config{
		AppName: benchPool, ApplicationVersion: "1", SystemDBPool: pool,
		Logger: slog.New(slog.DiscardHandler), SystemDBIdleTransactionTimeout: noIdleTimeout,
	})
	if err != nil {
		return err
	}
	dbos.RegisterWorkflow(app, func(_ dbos.Context, command string) (string, error) { return perform(command) }, dbos.WithWorkflowName("run"))
	if _, err := dbos.RegisterQueue(app, benchPool, dbos.WithWorkerConcurrency(workers), dbos.WithQueueBasePollingInterval(*poll)); err != nil {
		return err
	}
	return dbos.Launch(app)
}
