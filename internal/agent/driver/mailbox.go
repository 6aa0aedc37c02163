package driver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/agent"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/sidecar/client"
)

// sidecarTimeout is how long the end of a turn waits for a sidecar that is away. After
// that the job ends, and its result counts any messages that it left unread.
const sidecarTimeout = time.Minute

// mailbox is the inbox of the job's own session. The sidecar lets only the owner's messages
// into it. It is read between turns and while a question is open, so that at other times
// the agent can take the results of jobs that it starts itself.
type mailbox struct {
	// lock is held while the first connection is made, and by whoever reads the inbox. It
	// guards the fields below, and can be waited for with a context.
	lock    chan struct{}
	client  *client.Client  // nil until a sidecar has been reached
	taken   map[string]bool // ids of items, since a batch comes again if its acknowledgement is lost
	asked   map[string]bool // ids of questions
	prompts []string        // for the next turns, oldest first
}

// openMailbox opens the job's session in the background, while the agent starts.
func openMailbox(ctx context.Context) *mailbox {
	m := &mailbox{lock: make(chan struct{}, 1), taken: map[string]bool{}, asked: map[string]bool{}}
	m.lock <- struct{}{}
	go func() {
		defer m.release()
		_ = m.withClient(ctx, func() error { return nil }) // the next use tries again
	}()
	return m
}

func (m *mailbox) acquire(ctx context.Context) error {
	select {
	case m.lock <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (m *mailbox) release() { <-m.lock }

// withClient repeats use for as long as the sidecar or the bus is away. It needs the lock.
func (m *mailbox) withClient(ctx context.Context, use func() error) error {
	delays := backoff.NewExponentialBackOff(backoff.WithInitialInterval(20*time.Millisecond), backoff.WithMaxInterval(time.Second), backoff.WithMaxElapsedTime(0))
	err := backoff.Retry(func() (err error) {
		if m.client == nil {
			if m.client, err = client.Connect(ctx, client.Options{}); err != nil {
				return retryIfAway(err)
			}
		}
		return retryIfAway(use())
	}, backoff.WithContext(delays, ctx))
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func retryIfAway(err error) error {
	if codec.Unavailable.Is(err) {
		return err
	}
	return backoff.Permanent(err)
}

// nextTurn returns the oldest prompt that is waiting, if there is one.
func (m *mailbox) nextTurn(ctx context.Context) (prompt string, found bool) {
	ctx, cancel := context.WithTimeout(ctx, sidecarTimeout)
	defer cancel()
	if m.acquire(ctx) != nil {
		return "", false
	}
	defer m.release()
	if len(m.prompts) == 0 {
		_ = m.drain(ctx) // see sidecarTimeout
	}
	if len(m.prompts) == 0 {
		return "", false
	}
	prompt = m.prompts[0]
	m.prompts = m.prompts[1:]
	return prompt, true
}

// ask sends the owner a question, and returns nil if the answer is "allow". Questions are
// asked one at a time, so that an answer without reply_to can mean only one of them.
func (m *mailbox) ask(ctx context.Context, text string) error {
	if err := m.acquire(ctx); err != nil {
		return err
	}
	defer m.release()
	// What has arrived before the question cannot be its answer.
	if err := m.drain(ctx); err != nil {
		return err
	}
	params := codec.HubSendParams{To: os.Getenv(home.ParentVariable), Message: text, RequestID: ids.RandomToken()}
	q := &question{}
	err := m.withClient(ctx, func() error {
		sent, err := m.client.Send(ctx, params)
		if err == nil {
			q.id = sent.ID
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("its owner could not be asked: %w", err)
	}
	m.asked[q.id] = true
	for q.answer == "" {
		if _, err := m.read(ctx, time.Hour, q); err != nil {
			return err
		}
	}
	if q.answer != agent.Allow {
		return errors.New("its owner denied it")
	}
	return nil
}

// question is one that waits for its answer.
type question struct{ id, answer string }

// drain takes all that is in the inbox. It needs the lock.
func (m *mailbox) drain(ctx context.Context) error {
	for {
		if more, err := m.read(ctx, 0, nil); err != nil || !more {
			return err
		}
	}
}

// read takes one batch, and reports whether there was one. q may be nil. It needs the lock.
func (m *mailbox) read(ctx context.Context, wait time.Duration, q *question) (found bool, err error) {
	sink := client.SinkFunc(func(_ context.Context, batch *codec.Batch) error {
		found = true
		m.take(batch.Items(), q)
		return nil
	})
	err = m.withClient(ctx, func() error {
		_, err := m.client.Inbox(ctx, codec.InboxParams{WaitMS: wait.Milliseconds()}, sink)
		return err
	})
	return found, err
}

// take sorts what has arrived into the answer to q and prompts. What the agent's own jobs
// have sent becomes one prompt, as a notice.
func (m *mailbox) take(items []codec.Result, q *question) {
	var fromJobs []codec.Result
	for _, item := range items {
		switch {
		case m.taken[item.JobID]:
		case item.Sender == nil:
			fromJobs = append(fromJobs, item)
		default:
			m.takeMessage(item.Result, codec.OrZero(item.Sender.ReplyTo), q)
		}
		m.taken[item.JobID] = true
	}
	if len(fromJobs) > 0 {
		m.prompts = append(m.prompts, notice.Notice(fromJobs, 0))
	}
}

// takeMessage counts a reply with any other text than allow or deny as a denial, and gives
// that text to the agent.
func (m *mailbox) takeMessage(text, replyTo string, q *question) {
	word := agent.AnswerIn(text)
	isAnswer := word != ""
	isOpen := q != nil && q.answer == ""
	switch {
	case isAnswer && isOpen && (replyTo == q.id || replyTo == ""):
		q.answer = word
	case isAnswer && (m.asked[replyTo] || (replyTo == "" && len(m.asked) > 0)): // it has come too late
	default:
		if isOpen && replyTo == q.id {
			q.answer = agent.Deny
		}
		m.prompts = append(m.prompts, text)
	}
}
