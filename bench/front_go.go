package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/sidecar/client"
)

// taskConcurrency is how many tasks a worker takes at once.
const taskConcurrency = 16

func openGo(_ context.Context, f *front) (caller, error) {
	c := f.client
	return func(ctx context.Context, op string, params arguments) (string, error) {
		switch op {
		case "start":
			return typed(params, func(p codec.StartParams) (any, error) { return c.Start(ctx, p) })
		case "wait":
			return typed(params, func(p codec.JobRef) (any, error) { return c.Wait(ctx, p.JobID, time.Minute) })
		case "inbox":
			return typed(params, func(p codec.InboxParams) (any, error) { return client.Consume(ctx, c, codec.OpInbox, p, nil) })
		case "output":
			return typed(params, func(p codec.OutputParams) (any, error) { return c.Grep(ctx, p.JobID, p.Grep, p.Around) })
		case "fetch":
			return typed(params, func(p codec.FetchParams) (any, error) { return c.Fetch(ctx, p) })
		case "why":
			return typed(params, func(p codec.JobRef) (any, error) { return client.Call(ctx, c, codec.OpWhy, p) })
		case "pool_list":
			return typed(params, func(p codec.PoolListParams) (any, error) { return c.Pools(ctx, p) })
		case "read":
			var text strings.Builder
			err := c.Read(ctx, params["uri"].(string), &text)
			return text.String(), err
		case "group":
			if err := startGroup(ctx, c, params); err != nil {
				return "", err
			}
			return consumeGroup(ctx, c, params["name"].(string))
		case "work":
			return "", echoTasks(ctx, c, params["pool"].(string), params["count"].(int))
		}
		return "", fmt.Errorf("no operation %s", op)
	}, nil
}

// typed calls a method with parameters of its own type, and returns the reply as JSON.
func typed[P any](params arguments, method func(P) (any, error)) (string, error) {
	var p P
	if err := json.Unmarshal(marshal.JSON.Encode(params), &p); err != nil {
		return "", err
	}
	reply, err := method(p)
	return string(marshal.JSON.Encode(reply)), err
}

func startGroup(ctx context.Context, c *client.Client, params arguments) error {
	_, err := typed(params, func(p codec.GroupStartParams) (any, error) { return c.StartGroup(ctx, p) })
	return err
}

// consumeGroup returns a group's results as JSON.
func consumeGroup(ctx context.Context, c *client.Client, name string) (string, error) {
	var results strings.Builder
	_, err := c.WaitGroup(ctx, name, time.Minute, func(batch *codec.GroupWaitReply) error {
		return json.NewEncoder(&results).Encode(batch.Results)
	})
	return results.String(), err
}

// echoTasks is a worker that leaves after count tasks.
func echoTasks(ctx context.Context, c *client.Client, pool string, count int) error {
	var done atomic.Int64
	drain := make(chan struct{})
	return c.Work(ctx, client.WorkOptions{Pool: pool, Concurrency: taskConcurrency, Drain: drain}, func(_ context.Context, task *client.Task) (any, error) {
		if done.Add(1) == int64(count) {
			close(drain)
		}
		return answerTask(task.Input)
	})
}

// answerTask returns the data with which every worker finishes a task.
func answerTask(input codec.RawJSON) (arguments, error) {
	var in struct{ Word string }
	err := json.Unmarshal([]byte(input), &in)
	return arguments{"word": strings.ToUpper(in.Word)}, err
}
