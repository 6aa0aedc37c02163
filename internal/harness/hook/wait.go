package hook

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/harness"
	"github.com/jobcar/jobcar/sidecar/client"
)

// waitMode says whether the harness goes on while a hook waits.
type waitMode int

const (
	foreground waitMode = iota // the harness waits for the hook
	background                 // the harness goes on
)

const (
	// A waiting hook checks at these intervals whether anything can still arrive. In
	// the background, the only reason to check is to let an idle sidecar exit.
	foregroundRecheck = 5 * time.Second
	backgroundRecheck = 30 * time.Minute
	// Results that arrive within gatherGap of each other share one message, for up to maxGather.
	gatherGap = 300 * time.Millisecond
	maxGather = 3 * time.Second
	// maxListed is how many jobs of each status hasWork looks at.
	maxListed = 256
)

// wakeMessage wakes an idle agent. It holds no result, so losing it loses nothing.
const wakeMessage = "A background job has news. It follows now or at your next step."

// wake waits for a result, and then wakes the agent in the way that its harness allows.
func (h *Hook) wake(ctx context.Context) error {
	traits := h.Harness.Hooks
	switch {
	case traits.Plugin: // which checks that the conversation is still there, and still idle
		return h.waitForBatch(ctx, background, h.deliver)
	case traits.QueueMessage != nil:
		return h.waitForBatch(ctx, background, func(ctx context.Context) error {
			return traits.QueueMessage(ctx, h.event.ID, wakeMessage)
		})
	}
	mode := foreground
	if traits.Attended() {
		mode = background
	}
	if h.event.Name == harness.SessionStart && (mode == foreground || h.event.Source == "compact") {
		return nil
	}
	return h.waitForBatch(ctx, mode, h.wakeByExitStatus)
}

func (h *Hook) wakeByExitStatus(ctx context.Context) error {
	// Under `claude -p`, waking fires no prompt event, so no hook has delivered the
	// result since the last time. Waking again would not help, so deliver it now.
	if h.state.read(wokenFile) != "" {
		return h.deliver(ctx)
	}
	return cmp.Or(h.state.write(wokenFile, "rung"), h.printWaking(wakeMessage))
}

// waitForBatch waits until there is a batch to deliver, and then calls ready. It
// gives up when the conversation changes, or nothing is left to wait for.
func (h *Hook) waitForBatch(ctx context.Context, mode waitMode, ready func(context.Context) error) error {
	ctx, release := h.WaitContext(ctx)
	defer release()
	if err := h.startWaiting(ctx); errors.Is(err, errLeft) {
		return nil
	} else if err != nil {
		return err
	}
	began := time.Now()
	var wait time.Duration // the first round does not wait
	for mode == background || time.Since(began) < harness.MaxBlock {
		done, err := h.waitOnce(ctx, wait, mode, ready)
		switch {
		case isInFlight(err) || ctx.Err() != nil || errors.Is(err, client.ErrDown):
			return nil
		case mode == background && codec.Unavailable.Is(err): // the broker may come back
			pause(ctx, foregroundRecheck)
		case done || err != nil:
			return err
		}
		wait = foregroundRecheck
		if mode == background {
			wait = backgroundRecheck
		}
	}
	return nil
}

var errLeft = errors.New("the conversation has been left")

// isLate reports whether this waiter was started at the end of a turn, and the user has
// left the conversation since. Entering it again would wake the one that replaced it.
func (h *Hook) isLate() bool { return h.Wake && h.event.Name == harness.Stop && h.wasLeft() }

// startWaiting replaces the session's earlier waiter, and enters the conversation.
func (h *Hook) startWaiting(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, harness.StartTimeout)
	defer cancel()
	if h.isLate() { // so as not to replace the next conversation's waiter
		return errLeft
	}
	if err := h.state.becomeWaiter(ctx); err != nil {
		return err
	}
	if h.isLate() { // it was left meanwhile, before this process could be stopped
		return errLeft
	}
	if err := h.connect(ctx); err != nil {
		return err
	}
	return h.enter(ctx)
}

// waitOnce is one round of waitForBatch. It reports whether that was the last.
func (h *Hook) waitOnce(ctx context.Context, wait time.Duration, mode waitMode, ready func(context.Context) error) (done bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, wait+maxGather+harness.StartTimeout)
	defer cancel()
	batch, err := h.gather(ctx, wait)
	if err != nil {
		return false, err
	}
	if !batch.Empty() {
		return true, ready(ctx)
	}
	// In the background it costs nothing to wait one full round, in case a message comes.
	expecting := mode == background && wait == 0
	if !expecting {
		if expecting, err = h.hasWork(ctx, mode == background); err != nil {
			return false, err
		}
	}
	// Count the pending results after listing the jobs. In the other order, a job that
	// ended between the two calls would be in neither.
	session, err := client.Call(ctx, h.sidecar, codec.OpSessionShow, codec.None{})
	if err != nil {
		return false, err
	}
	return session.Epoch != h.epoch || !expecting && session.Pending <= session.Announced, nil
}

// gather is nextBatch, but goes on waiting while more results keep arriving.
func (h *Hook) gather(ctx context.Context, wait time.Duration) (*codec.Batch, error) {
	batch, err := h.nextBatch(ctx, wait)
	began := time.Now()
	count := 0
	for err == nil && len(batch.Items()) > count && time.Since(began) < maxGather {
		count = len(batch.Items())
		pause(ctx, gatherGap)
		batch, err = h.nextBatch(ctx, 0)
	}
	return batch, err
}

// hasWork reports whether a job of this conversation has not ended. The session's
// own count is of no use, since it includes the jobs of other conversations.
func (h *Hook) hasWork(ctx context.Context, countDaemons bool) (bool, error) {
	page := codec.Paging{Limit: maxListed}
	for _, status := range []codec.Status{codec.Queued, codec.Running, codec.Stopping} {
		list, err := h.sidecar.List(ctx, codec.ListParams{Status: string(status), Paging: page})
		if err != nil || slices.ContainsFunc(list.Jobs, func(job codec.Job) bool { return job.Epoch == h.epoch }) {
			return true, err
		}
	}
	if !countDaemons {
		return false, nil
	}
	list, err := client.Call(ctx, h.sidecar, codec.OpDaemonList, page)
	return slices.ContainsFunc(codec.OrZero(list).Daemons, func(daemon codec.Job) bool { return !daemon.Status.Ended() }), err
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
