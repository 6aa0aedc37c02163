package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

var errNotDelivered = errors.New("a job's result was not delivered as completed")

func delivered(reply *codec.WaitReply, err error) error {
	if err == nil && (!reply.Consumed || reply.Result.Status != codec.Completed) {
		return errNotDelivered
	}
	return err
}

// jobContenders each take one job from a background start to its consumed result.
func jobContenders(ctx context.Context, r *rig) (all []contender, done func(), err error) {
	local, conn, err := r.connect(ctx)
	if err != nil {
		return nil, nil, err
	}
	remote, err := client.OverNATS(conn, session, session)
	if err != nil {
		return nil, nil, err
	}
	through := func(c *client.Client) func() error {
		return func() error {
			job, err := c.Start(ctx, codec.StartParams{Command: "true", Description: "do nothing", Background: true})
			if err != nil {
				return err
			}
			return delivered(c.Wait(ctx, job.ID, time.Minute))
		}
	}
	all = []contender{
		{"bare spawn", 300, func() error { return exec.Command(*shell, "-c", "true").Run() }},
		{"Go client", 300, through(local)},
		{"Go client over NATS", 200, through(remote)},
		{"raw JSON over NATS", 200, func() error { return rawJob(conn) }},
		{"CLI (start, wait)", 30, func() error { return cliJob(r) }},
	}
	return all[:min(*first, len(all))], func() { local.Close(); conn.Close() }, nil
}

func rawJob(conn *nats.Conn) error {
	request := func(op, body string, into any) error {
		reply, err := conn.Request(subjects.Request(session, session, op), []byte(body), time.Minute)
		if err != nil {
			return err
		}
		return json.Unmarshal(reply.Data, into)
	}
	var job codec.Job
	var reply codec.WaitReply
	if err := request("start", `{"command":"true","description":"do nothing","background":true}`, &job); err != nil {
		return err
	}
	if err := delivered(&reply, request("wait", fmt.Sprintf(`{"job_id":%q}`, job.ID), &reply)); err != nil {
		return err
	}
	return request("ack", fmt.Sprintf(`{"delivery_id":%q}`, reply.DeliveryID), &codec.AckReply{})
}

func cliJob(r *rig) error {
	var job codec.Job
	var reply codec.WaitReply
	if err := r.decode(&job, "start", "--background=true", "true", "do nothing"); err != nil {
		return err
	}
	return delivered(&reply, r.decode(&reply, "wait", job.ID))
}

func latency(ctx context.Context, r *rig, table *tabwriter.Writer) error {
	contenders, done, err := jobContenders(ctx, r)
	if err != nil {
		return err
	}
	defer done()
	return compare(table, contenders)
}

func throughput(ctx context.Context, r *rig, table *tabwriter.Writer) error {
	const inFlight = 8
	contenders, done, err := jobContenders(ctx, r)
	if err != nil {
		return err
	}
	defer done()
	rates := make([][]float64, len(contenders))
	for range *rounds {
		for i, c := range contenders {
			var workers errgroup.Group
			var taken atomic.Int64
			jobs, began := int64(4*c.perRound), time.Now()
			for range inFlight {
				workers.Go(func() (err error) {
					for err == nil && taken.Add(1) <= jobs {
						err = c.once()
					}
					return err
				})
			}
			if err := workers.Wait(); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			rates[i] = append(rates[i], float64(jobs)/time.Since(began).Seconds())
		}
	}
	row(table, "%d in flight\tjobs/s\tlowest\thighest\tof the first", inFlight)
	for i, c := range contenders {
		row(table, "%s\t%.0f\t%.0f\t%.0f\t%.2f", c.name, quantile(rates[i], 0.5), quantile(rates[i], 0), quantile(rates[i], 1),
			quantile(rates[i], 0.5)/quantile(rates[0], 0.5))
	}
	return nil
}
