package integration

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/sidecar/client"
)

// inboxState is the model of a session that Porcupine checks against. Each job is one bit.
type inboxState struct{ epoch, current, ended, taken uint64 }

type inboxCall struct {
	op  string
	job uint64
}

// unwaited are the jobs that nobody waits for, so an inbox must not pass them over.
const unwaited = 0x5555555555555555

var inboxModel = porcupine.Model{
	Init: func() any { return inboxState{epoch: 1} },
	Step: func(before, input, output any) (bool, any) {
		s := before.(inboxState)
		call := input.(inboxCall)
		got := output.(uint64)
		ready := s.current & s.ended &^ s.taken
		legal := true
		switch call.op {
		case "start":
			s.current = s.current | call.job
			legal = got == s.epoch
		case "end":
			s.ended |= call.job
		case "new":
			s.epoch, s.current, legal = s.epoch+1, 0, got == s.epoch+1
		case "wait":
			s.taken = s.taken | got
			legal = s.ended&call.job != 0 && got == ready&call.job
		case "inbox":
			s.taken = s.taken | got
			legal = got&^ready == 0 && got&unwaited == ready&unwaited
		}
		return legal, s
	},
}

// recorder keeps the history of concurrent clients.
type recorder struct {
	began   time.Time
	mu      sync.Mutex
	history []porcupine.Operation
}

func (r *recorder) record(call inboxCall, do func() (uint64, error)) error {
	called := time.Since(r.began)
	output, err := do()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.history = append(r.history, porcupine.Operation{Input: call, Output: output, Call: int64(called), Return: int64(time.Since(r.began))})
	return err
}

func bitsOf(results ...codec.Result) (bits uint64) {
	for _, r := range results {
		n, _ := strconv.Atoi(r.Label)
		bits |= 1 << n
	}
	return bits
}

func TestHistoriesAreLinearizable(t *testing.T) {
	const clients, jobsEach = 6, 10
	w := newWorld(t, "JOBCAR_SHELL=sh")
	for seed := range 8 {
		session := w.as("s" + strconv.Itoa(seed))
		r := &recorder{began: time.Now()}
		var group errgroup.Group
		for i := range clients {
			c := session.client()
			random := rand.New(rand.NewPCG(uint64(seed), uint64(i)))
			group.Go(func() (err error) {
				for n := i * jobsEach; n < (i+1)*jobsEach && err == nil; n++ {
					err = r.exercise(t.Context(), c, random, n)
				}
				return err
			})
		}
		check(t, group.Wait())
		equal(t, porcupine.CheckOperationsTimeout(inboxModel, r.history, stepTimeout), porcupine.Ok)

		// The same history with one result taken a second time must not pass.
		for _, op := range r.history {
			if op.Input.(inboxCall).op == "inbox" && op.Output != uint64(0) {
				equal(t, porcupine.CheckOperations(inboxModel, append(r.history, op)), false)
				break
			}
		}
	}
}

func (r *recorder) exercise(ctx context.Context, c *client.Client, random *rand.Rand, n int) error {
	bit := uint64(1) << n
	id := ""
	err := r.record(inboxCall{"end", bit}, func() (uint64, error) {
		err := r.record(inboxCall{"start", bit}, func() (uint64, error) {
			job, err := c.Start(ctx, codec.StartParams{Command: "true", Description: strconv.Itoa(n), Background: true})
			id = codec.OrZero(job).ID
			return codec.OrZero(job).Epoch, err
		})
		if err == nil {
			_, err = c.Logs(ctx, id, 0, true, func([]byte, int64) error { return nil })
		}
		return 0, err
	})
	for step := 0; step < 2 && err == nil; step++ {
		switch choice := random.IntN(20); {
		case choice == 0:
			err = r.record(inboxCall{op: "new"}, func() (uint64, error) {
				turned, err := c.NewEpoch(ctx, codec.SessionNewParams{})
				return codec.OrZero(turned).Epoch, err
			})
		case choice < 12 && bit&unwaited == 0:
			err = r.record(inboxCall{"wait", bit}, func() (uint64, error) {
				waited, err := c.Wait(ctx, id, stepTimeout)
				if err != nil || !waited.Consumed {
					return 0, err
				}
				return bitsOf(*waited.Result), nil
			})
		default:
			err = r.record(inboxCall{op: "inbox"}, func() (uint64, error) {
				batch, err := c.Inbox(ctx, codec.InboxParams{}, client.SinkFunc(func(context.Context, *codec.Batch) error { return nil }))
				return bitsOf(codec.OrZero(batch).Results...), err
			})
		}
	}
	return err
}
