package harness

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/sidecar/client"
)

const (
	// startPatience bounds a waiter's first contact, which may start the sidecar.
	startPatience = 10 * time.Second
	// longestHold is how long a harness is kept waiting for its jobs.
	longestHold = time.Hour
	// A waiter looks this often whether anything can still come: soon if it holds
	// the harness up, and otherwise only to let an idle sidecar leave.
	heldLook, asideLook = 5 * time.Second, 30 * time.Minute
	// Results that come within lull of each other share one message, up to longestGather.
	lull, longestGather = 300 * time.Millisecond, 3 * time.Second
	mostLooked          = 256
)

const bell = "A background job has ended. jobcar gives you its result now or at your next step; you need not ask for it."

func (h *Hook) wake(ctx context.Context) error {
	switch h.Harness {
	case Codex:
		return h.await(ctx, true, func(ctx context.Context) error {
			return exec.CommandContext(ctx, "codex", "queue", "--thread", h.ID, "--message", bell).Run()
		})
	case Claude:
		// Under -p, Claude Code may be waiting for this hook.
		attended := os.Getenv("CLAUDE_CODE_SESSION_ATTENDED") == "1"
		if h.Name == sessionStart && (!attended || h.Source == "compact") {
			return nil
		}
		return h.await(ctx, attended, func(ctx context.Context) error {
			// There the bell is also no prompt, so ringing again would bring nothing.
			if h.desk.read(bellNote) != "" {
				return h.deliver(ctx)
			}
			return cmp.Or(h.desk.write(bellNote, "rung"), h.printWaking(bell))
		})
	}
	// A plugin itself checks that the conversation is still there, and still idle.
	return h.await(ctx, true, h.deliver)
}

// await waits until a batch is owed, and then calls ready. It gives up when the
// conversation changes, or nothing is left to wait for. Aside says that the
// harness goes on meanwhile.
func (h *Hook) await(ctx context.Context, aside bool, ready func(context.Context) error) error {
	ctx, release := h.Waiting(ctx)
	defer release()
	starting, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	if err := h.desk.becomeWaiter(starting); err != nil {
		return err
	} else if err := h.connect(starting); err != nil {
		return err
	} else if err := h.enter(starting); err != nil {
		return err
	}
	for wait, began := time.Duration(0), time.Now(); aside || time.Since(began) < longestHold; {
		done, err := h.look(ctx, wait, aside, ready)
		switch {
		case isUnderWay(err) || ctx.Err() != nil || errors.Is(err, client.ErrDown):
			return nil
		case aside && codec.Unavailable.Is(err): // the broker may come back
			pause(ctx, heldLook)
		case done || err != nil:
			return err
		}
		wait = heldLook
		if aside {
			wait = asideLook
		}
	}
	return nil
}

// look waits once, and reports whether that is the end of waiting.
func (h *Hook) look(ctx context.Context, wait time.Duration, aside bool, ready func(context.Context) error) (done bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, wait+longestGather+startPatience)
	defer cancel()
	batch, err := h.owed(ctx, wait)
	if err != nil {
		return false, err
	}
	for count, began := 0, time.Now(); len(batch.Items()) > count && time.Since(began) < longestGather; {
		count = len(batch.Items())
		pause(ctx, lull)
		if batch, err = h.owed(ctx, 0); err != nil {
			return false, err
		}
	}
	if !batch.Empty() {
		return true, ready(ctx)
	}
	// Beside the harness, it costs nothing to stay a while for a message.
	expecting := aside && wait == 0
	if !expecting {
		if expecting, err = h.hasWork(ctx, aside); err != nil {
			return false, err
		}
	}
	// This comes second, since a job may end between the two.
	session, err := client.Call(ctx, h.sidecar, codec.OpSessionShow, codec.None{})
	return err == nil && (session.Epoch != h.epoch || !expecting && session.Pending == 0), err
}

// hasWork reports whether a job of this conversation is under way. The session's
// own count includes those of its others.
func (h *Hook) hasWork(ctx context.Context, orDaemon bool) (bool, error) {
	page := codec.Paging{Limit: mostLooked}
	for _, status := range []codec.Status{codec.Queued, codec.Running, codec.Stopping} {
		list, err := h.sidecar.List(ctx, codec.ListParams{Status: string(status), Paging: page})
		if err != nil || slices.ContainsFunc(list.Jobs, func(job codec.Job) bool { return job.Epoch == h.epoch }) {
			return true, err
		}
	}
	if !orDaemon {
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
