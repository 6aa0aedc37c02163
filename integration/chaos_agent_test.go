package integration

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/sidecar/client"
)

// agent is one session, and what its host knows to be true of it.
type agent struct {
	*world
	chaos     *chaos
	client    *client.Client
	sinks     [2]atomic.Pointer[os.Process]
	snapshots atomic.Int64 // that carried a batch

	// conversationMu keeps starts and changes of conversation apart, so that the host
	// knows each job's conversation without asking jobcar.
	conversationMu sync.RWMutex
	now            atomic.Pointer[conversation]

	mu   sync.Mutex
	jobs []acceptedJob
}

type conversation struct {
	key   string
	epoch uint64
}

func (c *chaos) submit(ctx context.Context, a *agent, n int, delay string) error {
	job := acceptedJob{token: "t" + strconv.Itoa(n), exitCode: n % 3, owner: a.session, runner: a.session}
	p := codec.StartParams{Description: job.token, RequestID: job.token, Background: true}
	if n%7 == 0 {
		p.On = sharedRunner
		job.runner = sharedRunner
	} else if c.pooled && n%2 == 0 {
		p.Pool = "pool"
		job.runner = sharedRunner
	}
	if n%5 == 0 {
		job.watched = true
		p.NotifyOn = `^t\d+$`
		p.NotifyQuietMS = 50 // so that those which sleep have an event while they run
	}
	p.Command = fmt.Sprintf("echo %s >>'%s'; %s printf %[1]s; exit %[4]d", job.token, c.path("ran"), delay, job.exitCode)
	a.conversationMu.RLock()
	defer a.conversationMu.RUnlock()
	defer c.accepted.Add(1)
	return a.retryUntilAnswered(ctx, a, job, func(ctx context.Context) (string, error) {
		started, err := a.client.Start(ctx, p)
		return codec.OrZero(started).ID, err
	})
}

func (a *agent) send(ctx context.Context, to *agent, n int) error {
	message := acceptedJob{token: "m" + strconv.Itoa(n), owner: to.session, runner: a.session, from: a.session}
	for _, party := range []*agent{a, to} {
		party.conversationMu.RLock()
		defer party.conversationMu.RUnlock()
	}
	return a.retryUntilAnswered(ctx, to, message, func(ctx context.Context) (string, error) {
		sent, err := a.client.Send(ctx, codec.HubSendParams{To: to.session, Message: message.token, RequestID: message.token})
		return codec.OrZero(sent).ID, err
	})
}

// retryUntilAnswered asks until it is answered, as a host would, and notes what owner is owed.
func (a *agent) retryUntilAnswered(ctx context.Context, owner *agent, job acceptedJob, ask func(context.Context) (string, error)) (err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if proc.Until(ctx, func() bool {
		if job.id, err = ask(ctx); err != nil { // a host's commands bring back what has died
			_, _ = a.chaos.machines[job.runner].try("get", "none")
		}
		return err == nil
	}) != nil {
		return fmt.Errorf("%s gave up on %s: %w", a.session, job.token, err)
	}
	job.conversation = owner.now.Load().key
	owner.mu.Lock()
	defer owner.mu.Unlock()
	owner.jobs = append(owner.jobs, job)
	return nil
}

// takeSnapshots competes with the two sinks to write the transcript, using the hub's calls.
func (a *agent) takeSnapshots(ctx context.Context) {
	for ctx.Err() == nil {
		a.conversationMu.RLock()
		if file, err := client.NewTranscript(ctx, a.transcript(a.now.Load())); err == nil {
			write := func(o codec.Offered, batch codec.Batch) error {
				if o.DeliveryID == "" {
					return nil
				}
				a.snapshots.Add(1)
				batch.DeliveryID = o.DeliveryID
				batch.Redelivered = o.Redelivered
				batch.Results = o.Results
				return file.Deliver(ctx, &batch)
			}
			// A call that fails has consumed nothing.
			_, _ = client.Consume(ctx, a.client, codec.OpHubJobs, codec.HubJobsParams{}, func(s *codec.Snapshot) error {
				return write(s.Offered, codec.Batch{Owner: takenWithoutEvents})
			})
			_, _ = client.Consume(ctx, a.client, codec.OpHubWait, codec.HubWaitParams{TimeoutMS: new(int64(30))},
				func(s *codec.HubWaitReply) error {
					return write(s.Offered, codec.Batch{Messages: s.Messages, Events: s.Events})
				})
		}
		a.conversationMu.RUnlock()
		think(ctx, 100*time.Millisecond)
	}
}

func (a *agent) transcript(of *conversation) string {
	return a.chaos.path("transcripts/" + a.session + "." + of.key)
}

// think pauses, as a host does while it handles a batch.
func think(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// sink keeps one of two rival processes writing the current conversation's transcript.
func (a *agent) sink(ctx context.Context, i int) {
	for ctx.Err() == nil {
		a.conversationMu.RLock()
		now := a.now.Load()
		a.conversationMu.RUnlock()
		cmd := a.command(ctx, binary(), "inbox", "--epoch", fmt.Sprint(now.epoch), "--transcript", a.transcript(now),
			[]string{"--follow", "--wait_ms=2000"}[i])
		if cmd.Start() == nil {
			a.sinks[i].Store(cmd.Process)
			_ = cmd.Wait()
		}
		think(ctx, time.Duration(i)*200*time.Millisecond)
	}
}

func (a *agent) turn(key string) {
	a.t.Helper()
	a.conversationMu.Lock()
	defer a.conversationMu.Unlock()
	eventually(a.t, "the conversation changes", func() bool {
		out, err := a.try("session", "new", "--conversation", key)
		if err == nil {
			a.now.Store(&conversation{key, decode[codec.EpochReply](a.t, out).Epoch})
		}
		return err == nil
	})
}
