package main

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivertype"
)

const riverPoolSetup = "as River; `JobCompleteTx`, or for a group `InsertMany` and River's batched completion; results by `JobList`"

// riverJob is a job for a River worker in another process.
type riverJob struct {
	Command string `json:"command"`
	InGroup bool   `json:"in_group"`
}

func (riverJob) Kind() string { return "run" }

func openRiverPool(ctx context.Context, spec Spec) (opened, error) {
	pool, err := startRiverDatabase(ctx, spec.Dir)
	if err != nil {
		return opened{}, err
	}
	// The cooldown also limits how often an insert notifies the worker.
	c, err := river.NewClient(riverpgxv5.New(pool), &river.Config{FetchCooldown: river.FetchCooldownMin})
	if err != nil {
		return opened{}, err
	}
	results := &poller[int64]{finished: func(ctx context.Context, ids []int64) (map[int64]string, error) {
		return finishedRiverJobs(ctx, c, ids)
	}}
	o := results.opened(func(ctx context.Context, n int) (ids []int64, err error) {
		job := river.InsertManyParams{Args: riverJob{Command: commandFor(spec), InGroup: n > 1}}
		inserted, err := c.InsertMany(ctx, slices.Repeat([]river.InsertManyParams{job}, n))
		for _, row := range inserted {
			ids = append(ids, row.Job.ID)
		}
		return ids, err
	})
	o.polling, err = startWorker(spec, pool.Config().ConnString())
	return o, err
}

func finishedRiverJobs(ctx context.Context, c *river.Client[pgx.Tx], ids []int64) (map[int64]string, error) {
	list, err := c.JobList(ctx, river.NewJobListParams().IDs(ids...).States(rivertype.JobStateCompleted).First(len(ids)))
	if err != nil {
		return nil, err
	}
	outputs := map[int64]string{}
	for _, job := range list.Jobs {
		var output string
		if err := json.Unmarshal(job.Output(), &output); err != nil {
			return nil, err
		}
		outputs[job.ID] = output
	}
	return outputs, nil
}

func workRiver(ctx context.Context, address string) error {
	pool, err := pgxpool.New(ctx, address)
	if err != nil {
		return err
	}
	_, err = startRiverWorkers(ctx, pool, func(ctx context.Context, job *river.Job[riverJob]) error {
		output, err := perform(job.Args.Command)
		if err != nil {
			return err
		}
		return storeInRiver(ctx, pool, job, output, job.Args.InGroup)
	})
	return err
}
