package main

import (
	"context"
	"sync"
	"time"

	"github.com/hibiken/asynq"
)

const asynqPoolSetup = "as asynq, synced; a group is enqueued 64 at a time; results by `GetTaskInfo`, oldest first"

func openAsynqPool(ctx context.Context, spec Spec) (opened, error) {
	redis, err := startRedis(ctx, spec.Dir, true)
	if err != nil {
		return opened{}, err
	}
	c := asynq.NewClient(redis)
	inspector := asynq.NewInspector(redis)
	results := &poller[string]{finished: func(_ context.Context, ids []string) (map[string]string, error) {
		return finishedAsynqTasks(inspector, ids)
	}}
	o := results.opened(func(ctx context.Context, n int) (ids []string, err error) {
		var mu sync.Mutex
		err = repeatAt(ctx, poolInFlight, n, func(ctx context.Context) error {
			task, err := c.EnqueueContext(ctx, asynq.NewTask("run", []byte(commandFor(spec))), asynq.Retention(24*time.Hour))
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			ids = append(ids, task.ID)
			return nil
		})
		return ids, err
	})
	o.polling, err = startWorker(spec, redis.Addr)
	return o, err
}

// finishedAsynqTasks stops at the first unfinished task, since each takes a request and they run in order.
func finishedAsynqTasks(inspector *asynq.Inspector, ids []string) (map[string]string, error) {
	outputs := map[string]string{}
	for _, id := range ids {
		task, err := inspector.GetTaskInfo("default", id)
		if err != nil || task.State != asynq.TaskStateCompleted {
			return outputs, err
		}
		outputs[id] = string(task.Result)
	}
	return outputs, nil
}

func workAsynq(_ context.Context, socket string) error {
	return newAsynqServer(redisAt(socket)).Start(asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
		output, err := perform(string(task.Payload()))
		if err == nil {
			_, err = task.ResultWriter().Write([]byte(output))
		}
		return err
	}))
}
