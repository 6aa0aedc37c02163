package cli

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/sidecar/client"
)

type runFlags struct {
	Commands      []string `json:"command" required:"true" help:"a shell command (repeatable)"`
	On            string   `json:"on" help:"the session whose sidecar runs them"`
	MaxDurationMS int64    `json:"max_duration_ms" help:"end each after this many milliseconds"`
	acking
}

// run is a batch of jobs that one command started, and waits for.
type run struct {
	acking
	client *client.Client
	view   *liveView

	mu           sync.Mutex
	left, failed int
}

func (a *app) run(ctx context.Context, f *runFlags) error {
	const labelChars = 80
	starts := make([]codec.StartParams, len(f.Commands))
	for i, text := range f.Commands {
		starts[i] = codec.StartParams{
			Command: text, Description: screen.Head(screen.Line(text), labelChars), Background: true, On: f.On, MaxDurationMS: f.MaxDurationMS,
		}
		if err := codec.Complete(&starts[i]); err != nil {
			return fmt.Errorf("argument %d: %w", i+1, err)
		}
	}
	return a.withClient(ctx, func(c *client.Client) error {
		r := &run{acking: f.acking, client: c, view: a.newLiveView(ctx, c), left: len(starts)}
		defer r.view.close()
		stopper := newStopper(ctx, c)
		var waiting errgroup.Group
		var refusal error
		r.view.say(fmt.Sprintf("%d running", len(starts)))
		for i := 0; i < len(starts) && refusal == nil && stopper.interrupted.Err() == nil; i++ {
			var job *codec.StartReply
			if job, refusal = c.Start(ctx, starts[i]); refusal == nil {
				stopper.add(job.ID)
				waiting.Go(func() error { return r.collect(ctx, job.ID) })
			}
		}
		if err := stopper.close(cmp.Or(waiting.Wait(), refusal)); err != nil || r.failed == 0 {
			return err
		}
		return exitStatus(1)
	})
}

func (r *run) collect(ctx context.Context, jobID string) error {
	wait := codec.WaitParams{JobRef: codec.JobRef{JobID: jobID}, TimeoutMS: new(int64(math.MaxInt64))}
	_, err := client.Consume(ctx, r.client, codec.OpWait, wait, func(reply *codec.WaitReply) (err error) {
		result := reply.Result
		if result == nil { // a follower took it, or the conversation has changed
			if result, err = r.client.Result(ctx, jobID); err != nil {
				return err
			}
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.left--; result.Status != codec.Completed {
			r.failed++
		}
		text := notice.Notice([]codec.Result{*result}, 0)
		if r.view != nil { // a person does not know the jobs by their ids
			text = "$ " + screen.Line(result.Label) + "\n" + text
		}
		if r.ManualAck && reply.DeliveryID != "" {
			text += "\n" + ackHint(reply.DeliveryID)
		}
		r.view.say(fmt.Sprintf("%d running", r.left))
		return r.after(r.view.print(text))
	})
	return err
}
