package integration

import (
	"bytes"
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
	// moves says that the session may move to a new home, so it runs and sends nothing itself.
	moves bool

	// conversationMu keeps starts and changes of conversation apart, so that the host
	// knows each job's conversation without asking jobcar.
	conversationMu sync.RWMutex
	now            atomic.Pointer[conversation]

	mu     sync.Mutex
	jobs   []acceptedJob
	groups []acceptedGroup
}

type conversation struct {
	key   string
	epoch uint64
}

func (a *agent) send(ctx context.Context, to *agent, n int) error {
	message := acceptedJob{token: "m" + strconv.Itoa(n), owner: to.session, from: a.session}
	for _, party := range []*agent{a, to} {
		party.conversationMu.RLock()
		defer party.conversationMu.RUnlock()
	}
	return a.retryUntilAnswered(ctx, to, []acceptedJob{message}, func(ctx context.Context) ([]string, error) {
		sent, err := a.client.Send(ctx, codec.HubSendParams{To: to.session, Message: message.token, RequestID: message.token})
		return []string{codec.OrZero(sent).ID}, err
	})
}

// retryUntilAnswered asks until it is given the ids of jobs, as a host would, and notes what owner is owed.
func (a *agent) retryUntilAnswered(ctx context.Context, owner *agent, jobs []acceptedJob, ask func(context.Context) ([]string, error)) (err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	askedAt := time.Now()
	var jobIDs []string
	if proc.Until(ctx, func() bool {
		jobIDs, err = ask(ctx)
		return err == nil || codec.InvalidArgument.Is(err)
	}) != nil || err != nil {
		err = fmt.Errorf("%s gave up on %s: %w", a.session, jobs[0].token, err)
		a.t.Error(err) // now, since the run may take long to end
		return err
	}
	a.chaos.accepted.Add(int64(len(jobs)))
	owner.mu.Lock()
	defer owner.mu.Unlock()
	for i, job := range jobs {
		job.id = jobIDs[i]
		job.askedAt = askedAt
		job.conversation = owner.now.Load().key
		owner.jobs = append(owner.jobs, job)
	}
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
				batch.More = o.More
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
		cmd := a.command(ctx, binary(), "inbox", "--epoch", fmt.Sprint(now.epoch), "--transcript", a.transcript(now),
			[]string{"--follow", "--wait_ms=2000"}[i])
		err := cmd.Start()
		a.sinks[i].Store(cmd.Process)
		a.conversationMu.RUnlock()
		if err == nil {
			_ = cmd.Wait()
		}
		a.sinks[i].Store(nil)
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

// read asks again for as long as the sidecar, the server or a runner is away.
func (a *agent) read(uri string) (data []byte, err error) {
	ctx, cancel := context.WithTimeout(a.t.Context(), stepTimeout)
	defer cancel()
	_ = proc.Until(ctx, func() bool {
		var got bytes.Buffer
		err = a.client.Read(ctx, uri, &got)
		data = got.Bytes()
		return !codec.Unavailable.Is(err)
	})
	return data, err
}
