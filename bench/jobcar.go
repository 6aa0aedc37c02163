package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

// The ways to reach jobcar.
const (
	goClient = "Go client"
	overNATS = "Go client over NATS"
	rawJSON  = "raw JSON over NATS"
	overMCP  = "MCP (job_start, job_wait)"
	cli      = "CLI (start, wait)"
)

var (
	nothing         = codec.StartParams{Command: command, Description: "do nothing", Background: true}
	errNotDelivered = errors.New("a job's result was not delivered as completed")
)

func openJobcar(ctx context.Context, spec Spec) (opened, error) {
	r := newRig(spec.Binary, spec.Dir, spec.Flags...)
	o := opened{close: r.close}
	job := nothing
	if spec.Servers > 0 {
		var err error
		if job, err = joinCluster(ctx, spec, r); err != nil {
			return o, err
		}
	}
	c, err := r.connect(ctx)
	if err != nil {
		return o, err
	}
	switch spec.Way {
	case goClient, onRunner, inPool:
		o.useClient(c, job)
	case cli:
		o.one = r.cliJob
	case overMCP:
		o.one, err = r.mcpJob(ctx)
	case overNATS, rawJSON:
		conn, err := r.dial()
		if err != nil {
			return o, err
		}
		remote, err := client.OverNATS(conn, r.session, r.session)
		o.one = clientJob(remote, job)
		if spec.Way == rawJSON {
			o.one = rawJob(conn, r.session)
		}
		return o, err
	}
	return o, err
}

// useClient has a system's jobs go through the Go client.
func (o *opened) useClient(c *client.Client, job codec.StartParams) {
	o.one = clientJob(c, job)
	o.many = func(ctx context.Context, n int) error { return manyJobs(ctx, c, n) }
	o.group = func(ctx context.Context, n int) error { return runGroup(ctx, c, job, n) }
}

func delivered(reply *codec.WaitReply, err error) error {
	if err == nil && (!reply.Consumed || reply.Result.Status != codec.Completed) {
		return errNotDelivered
	}
	return err
}

func clientJob(c *client.Client, p codec.StartParams) work {
	return func(ctx context.Context) error {
		job, err := c.Start(ctx, p)
		if err != nil {
			return err
		}
		return delivered(c.Wait(ctx, job.ID, time.Minute))
	}
}

func clientStart(c *client.Client) work {
	return func(ctx context.Context) error {
		_, err := c.Start(ctx, nothing)
		return err
	}
}

// manyJobs starts n jobs, and takes their results from the inbox as they come.
func manyJobs(ctx context.Context, c *client.Client, n int) error {
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error { return repeat(ctx, n, clientStart(c)) })
	both.Go(func() error {
		for left := n; left > 0; {
			batch, err := c.Inbox(ctx, codec.InboxParams{WaitMS: time.Minute.Milliseconds()}, client.SinkFunc(func(context.Context, *codec.Batch) error { return nil }))
			if err != nil || batch.Empty() {
				return errors.Join(err, errNotDelivered)
			}
			for _, result := range batch.Results {
				left--
				if result.Status != codec.Completed {
					return errNotDelivered
				}
			}
		}
		return nil
	})
	return both.Wait()
}

func rawJob(conn *nats.Conn, session string) work {
	request := func(op, body string, into any) error {
		reply, err := conn.Request(subjects.Request(session, session, op), []byte(body), time.Minute)
		if err != nil {
			return err
		}
		return json.Unmarshal(reply.Data, into)
	}
	return func(context.Context) error {
		var job codec.Job
		var reply codec.WaitReply
		var failure codec.Failure
		if err := request("start", `{"command":"`+command+`","description":"do nothing","background":true}`, &job); err != nil {
			return err
		}
		if err := delivered(&reply, request("wait", fmt.Sprintf(`{"job_id":%q}`, job.ID), &reply)); err != nil {
			return err
		}
		if err := request("ack", fmt.Sprintf(`{"delivery_id":%q}`, reply.DeliveryID), &failure); err != nil || failure.Error == nil {
			return err
		}
		return failure.Error
	}
}

func (r *rig) cliJob(context.Context) error {
	var job codec.Job
	var reply codec.WaitReply
	if err := r.decode(&job, "start", "--background=true", command, "do nothing"); err != nil {
		return err
	}
	return delivered(&reply, r.decode(&reply, "wait", job.ID))
}
