package client

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
)

// Task is a job that a Handler works on. As an io.Writer it adds to the job's output.
type Task struct {
	codec.Task

	client *Client
	// lasting outlives the handler's context, so that what a stopped task writes is kept.
	lasting context.Context
	stop    context.CancelCauseFunc // ends the handler's context

	mu     sync.Mutex // held while output is sent, which keeps it in order
	output []byte     // not sent yet
}

// Write adds to the job's output. Short text goes with the next beat, within a second.
func (t *Task) Write(p []byte) (int, error) {
	t.mu.Lock()
	t.output = append(t.output, p...)
	full := len(t.output) > t.client.pieceSize()/4
	t.mu.Unlock()
	if full {
		return len(p), t.sendOutput()
	}
	return len(p), nil
}

// sendOutput sends all that has been written.
func (t *Task) sendOutput() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	output := string(t.output)
	t.output = nil
	return t.client.addOutput(t.lasting, t.JobID, t.Attempt, output)
}

// hasOutputToSend reports whether there is output that nobody is sending yet.
func (t *Task) hasOutputToSend() bool {
	if !t.mu.TryLock() {
		return false
	}
	defer t.mu.Unlock()
	return len(t.output) > 0
}

// takeOutput returns what has been written and not sent.
func (t *Task) takeOutput() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	output := string(t.output)
	t.output = nil
	return output
}

// ReadFile writes one of the task's Files.
func (t *Task) ReadFile(ctx context.Context, name string, to io.Writer) error {
	return t.client.ReadTaskFile(ctx, t.JobID, name, to)
}

// ReturnFile sends a file that comes back to the job's owner, with its result.
func (t *Task) ReturnFile(ctx context.Context, name string, content io.Reader) error {
	if name == "" {
		return codec.InvalidArgument.Errorf("a file needs a name")
	}
	return t.client.WriteTaskFile(ctx, codec.WorkWriteParams{JobID: t.JobID, Attempt: t.Attempt, Name: name}, content)
}

// ReadTaskFile writes an input file of a task that this session has taken.
func (c *Client) ReadTaskFile(ctx context.Context, jobID, name string, to io.Writer) error {
	for p := (codec.WorkReadParams{JobID: jobID, Name: name}); ; {
		piece, err := callThroughOutage(ctx, c, codec.OpWorkRead, p)
		if err != nil {
			return err
		}
		if _, err := to.Write(piece.Data); err != nil || piece.NextOffset >= piece.Size {
			return err
		}
		p.Offset = piece.NextOffset
	}
}

// WriteTaskFile sends content in pieces, as the file or the data that p names.
func (c *Client) WriteTaskFile(ctx context.Context, p codec.WorkWriteParams, content io.Reader) error {
	buffer := make([]byte, c.pieceSize())
	for {
		size, err := io.ReadFull(content, buffer)
		last := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
		if err != nil && !last {
			return err
		}
		p.Data = buffer[:size]
		if _, err := callThroughOutage(ctx, c, codec.OpWorkWrite, p); err != nil || last {
			return err
		}
		p.Offset += int64(size)
	}
}

// pieceSize is how much a worker sends in one request.
func (c *Client) pieceSize() int {
	const limit = 256 << 10
	if r, onBus := c.transport.(*natsTransport); onBus {
		return min(limit, bus.MaxBody(r.conn)*3/4)
	}
	return limit
}
