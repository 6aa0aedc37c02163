package client

import (
	"context"
	"io"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ring"
)

// Start starts a job. In the background it returns at once. In the foreground it
// returns when the job has ended, and consumes its result.
func (c *Client) Start(ctx context.Context, p codec.StartParams) (*codec.StartReply, error) {
	return Consume(ctx, c, codec.OpStart, p, nil)
}

// Wait waits for a job to end, and consumes its result if nobody else has it.
func (c *Client) Wait(ctx context.Context, jobID string, timeout time.Duration) (*codec.WaitReply, error) {
	return Consume(ctx, c, codec.OpWait, codec.WaitParams{JobRef: codec.JobRef{JobID: jobID}, TimeoutMS: new(timeout.Milliseconds())}, nil)
}

// WaitFor is Wait that also returns when a line of output from offset on, or a
// prompt, matches the regular expression.
func (c *Client) WaitFor(ctx context.Context, jobID, pattern string, offset int64, timeout time.Duration) (*codec.WaitReply, error) {
	p := codec.WaitParams{JobRef: codec.JobRef{JobID: jobID}, TimeoutMS: new(timeout.Milliseconds()), Pattern: pattern, Offset: offset}
	return Consume(ctx, c, codec.OpWait, p, nil)
}

// Get returns one job or daemon.
func (c *Client) Get(ctx context.Context, jobID string) (*codec.Job, error) {
	return Call(ctx, c, codec.OpGet, codec.JobRef{JobID: jobID})
}

// List returns a page of the session's jobs, newest first.
func (c *Client) List(ctx context.Context, p codec.ListParams) (*codec.JobList, error) {
	return Call(ctx, c, codec.OpList, p)
}

// Result returns an ended job's result, and consumes nothing.
func (c *Client) Result(ctx context.Context, jobID string) (*codec.Result, error) {
	return Call(ctx, c, codec.OpResult, codec.JobRef{JobID: jobID})
}

// Stop ends a job's whole tree, and returns when it has ended.
func (c *Client) Stop(ctx context.Context, jobID string) (*codec.StopReply, error) {
	return Call(ctx, c, codec.OpStop, codec.JobRef{JobID: jobID})
}

// NewEpoch begins the session's next conversation.
func (c *Client) NewEpoch(ctx context.Context, p codec.SessionNewParams) (*codec.EpochReply, error) {
	return Call(ctx, c, codec.OpSessionNew, p)
}

// Adopt brings a running job or a dead letter into the current epoch.
func (c *Client) Adopt(ctx context.Context, jobID string) (*codec.AdoptReply, error) {
	return Call(ctx, c, codec.OpAdopt, codec.AdoptParams{JobRef: codec.JobRef{JobID: jobID}})
}

// Output returns a job's output from offset, as text. Over NATS it returns what
// fits in one message; Logs has no such limit.
func (c *Client) Output(ctx context.Context, jobID string, offset int64) (*codec.Output, error) {
	return Call(ctx, c, codec.OpOutput, codec.OutputParams{JobRef: codec.JobRef{JobID: jobID}, Offset: offset})
}

// piece is how much of a stream is asked for at a time.
const piece = 1 << 20

// Logs hands over the exact bytes of a job's output from offset, piece by piece,
// each with the number of bytes that the ring discarded just before it. With
// follow it goes on until the job has ended. It returns the offset reached.
func (c *Client) Logs(ctx context.Context, jobID string, offset int64, follow bool, take func(data []byte, missed int64) error) (int64, error) {
	p := codec.LogsParams{OutputParams: codec.OutputParams{JobRef: codec.JobRef{JobID: jobID}, Offset: offset, MaxBytes: piece}, ByFile: c.transport.local()}
	if follow {
		p.WaitMS = longWait.Milliseconds()
	}
	for end := int64(-1); ; {
		chunk, err := c.chunk(ctx, p)
		if err != nil {
			return p.Offset, err
		}
		restarted := p.Attempt != 0 && p.Attempt != chunk.Attempt && p.Offset > 0
		p.Attempt = chunk.Attempt
		if restarted { // the output of each attempt begins anew
			p.Offset = 0
			end = -1
			continue
		}
		if err := take(chunk.Data, max(0, chunk.NextOffset-int64(len(chunk.Data))-p.Offset)); err != nil {
			return p.Offset, err
		}
		// The end is fixed once, or a job that never stops writing would keep this going.
		if end < 0 && (!follow || chunk.Ended) {
			end = chunk.Size
		}
		p.Offset = chunk.NextOffset
		if end >= 0 && p.Offset >= end {
			return p.Offset, nil
		}
	}
}

// chunk reads the ring itself where it can, which spares each byte four copies.
func (c *Client) chunk(ctx context.Context, p codec.LogsParams) (*codec.Chunk, error) {
	told, err := Call(ctx, c, codec.OpLogs, p)
	if err != nil || told.File == "" {
		return told, err
	}
	chunk, err := ring.Read(told.File, p.Offset, p.MaxBytes)
	chunk.Ended = told.Ended
	chunk.Attempt = told.Attempt
	if err == nil && chunk.Size >= told.Size {
		return &chunk, nil
	}
	p.ByFile = false // it has just been removed, or is out of this process's reach
	return Call(ctx, c, codec.OpLogs, p)
}

// Read writes what a pointer such as agent://ID refers to.
func (c *Client) Read(ctx context.Context, uri string, to io.Writer) error {
	for p := (codec.ReadParams{URI: uri}); ; {
		text, err := Call(ctx, c, codec.OpRead, p)
		if err != nil {
			return err
		}
		if _, err := to.Write(append(text.Data, text.Content...)); err != nil || text.NextOffset >= text.Size {
			return err
		}
		p.Offset = text.NextOffset
	}
}
