package cli

import (
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/sidecar/client"
)

type runFlags struct {
	Commands      []string `json:"command" required:"true" help:"a shell command (repeatable)"`
	On            string   `json:"on" help:"the session whose sidecar runs them"`
	MaxDurationMS int64    `json:"max_duration_ms" help:"end each after this many milliseconds"`
	ackFlags
}

// jobGroup is the jobs that one `jobcar run` has started, and waits for.
type jobGroup struct {
	ackFlags
	client  *client.Client
	view    *liveView
	stopper *stopper
	waiting errgroup.Group

	mu           sync.Mutex
	left, failed int
}

func (j jobCommands) run(ctx context.Context, f *runFlags) error {
	starts := make([]codec.StartParams, len(f.Commands))
	for i, text := range f.Commands {
		starts[i] = codec.StartParams{Command: text, Description: job.Describe(text, nil), On: f.On, MaxDurationMS: f.MaxDurationMS}
		if err := protocol.Complete(&starts[i]); err != nil {
			return fmt.Errorf("argument %d: %w", i+1, err)
		}
	}
	return j.conn.withClient(ctx, access{}, func(c *client.Client) error {
		r := &jobGroup{ackFlags: f.ackFlags, client: c, view: j.out.newLiveView(ctx, c), stopper: newStopper(ctx, c), left: len(starts)}
		defer r.view.close()
		r.view.setStatus(fmt.Sprintf("%d running", len(starts)))
		for _, params := range starts {
			if r.stopper.interrupted.Err() != nil || !r.start(ctx, params) {
				break
			}
		}
		if err := r.stopper.close(r.waiting.Wait()); err != nil || r.failed == 0 {
			return err
		}
		return exitStatus(1)
	})
}

// start reports whether the job was accepted, and goes on waiting for it in the
// background. One call both starts it and waits, so that no follower of the
// inbox can be given its result in between.
func (r *jobGroup) start(ctx context.Context, params codec.StartParams) bool {
	accepted := make(chan bool, 2)
	var once sync.Once // a call that is sent to a new sidecar reports its job again
	ctx = client.OnStarted(ctx, func(jobID string) {
		once.Do(func() {
			r.stopper.add(jobID)
			accepted <- true
		})
	})
	r.waiting.Go(func() error {
		_, err := client.Consume(ctx, r.client, codec.OpStart, params, r.print)
		accepted <- false
		return err
	})
	return <-accepted
}

func (r *jobGroup) print(reply *codec.StartReply) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.left--
	if reply.Status != codec.Completed {
		r.failed++
	}
	text := fmt.Sprintf("Job %s has ended (%s). Its result was not taken here; `jobcar why %s` says where it is.", reply.ID, reply.Status, reply.ID)
	if reply.Result != nil {
		text = notice.Notice([]codec.Result{*reply.Result}, 0)
	}
	if r.view != nil { // a person does not know the jobs by their ids
		text = "$ " + screen.Line(reply.Command) + "\n" + text
	}
	if r.ManualAck && reply.DeliveryID != "" {
		text += "\n" + ackHint(reply.DeliveryID)
	}
	r.view.setStatus(fmt.Sprintf("%d running", r.left))
	return r.afterPrinting(r.view.print(text))
}
