package mcp

import (
	"context"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/shown"
	"github.com/jobcar/jobcar/sidecar/client"
)

// wait waits for a job's end, or for a line of a job's or daemon's output that the model has not seen.
func wait(ctx context.Context, c *call, params codec.WaitParams) error {
	_, hasOffset := c.args["offset"]
	onlyUnseen := params.Pattern != "" && !hasOffset
	if onlyUnseen {
		if err := c.skipShown(ctx, &params); err != nil {
			return err
		}
	}
	if ids.IsDaemon(params.JobID) {
		return waitForDaemon(ctx, c, params)
	}
	return consumeAs(ctx, c, codec.OpWait, params, func(body *codec.WaitReply) reply {
		if body.Result == nil && body.OutputTail != nil { // the job has ended, and this call did not take its result
			body.Result, _ = c.sidecar.Result(ctx, body.Job.ID) // else the tail stands in for it
			if onlyUnseen && !params.Peek {
				omitShownResult(body)
			}
		}
		return c.waitReply(ctx, body, body.Job, body.Match, body.TimedOut)
	})
}

// omitShownResult removes a result that the model was given earlier, and a match that was in it.
func omitShownResult(body *codec.WaitReply) {
	if body.Line != nil && strings.Contains(codec.OrZero(body.Result).Result, *body.Line) {
		body.Match = codec.Match{Matched: new(false)}
	}
	body.Taken = codec.Taken{}
}

func waitForDaemon(ctx context.Context, c *call, params codec.WaitParams) error {
	if params.Pattern == "" {
		return codec.InvalidArgument.Errorf("%s is a daemon, which has no end to wait for; give a pattern to wait for a line of its output", params.JobID)
	}
	body, err := c.sidecar.WaitDaemon(ctx, codec.DaemonWaitParams{
		DaemonRef: codec.DaemonRef{JobID: params.JobID}, Pattern: params.Pattern, Offset: params.Offset, TimeoutMS: params.TimeoutMS,
	})
	if err != nil {
		return err
	}
	return c.answer(ctx, c.waitReply(ctx, body, body.Job, body.Match, body.TimedOut))
}

// waitReply returns the reply to a wait for one job.
func (c *call) waitReply(ctx context.Context, body any, job codec.Job, match codec.Match, timedOut bool) reply {
	r := reply{body: body}
	if match.Line != nil {
		r.looks = []shown.Look{{JobID: job.ID, Offset: codec.OrZero(match.NextOffset)}}
	}
	if timedOut && c.isCurrent(ctx, job) {
		c.addNewOutput(ctx, &r, job, maxNewBytes)
	}
	return r
}

// isCurrent reports whether a wait may show a job's output. What a job prints for an
// earlier conversation is not shown to this one, but a daemon serves them all.
func (c *call) isCurrent(ctx context.Context, job codec.Job) bool {
	if job.Kind == codec.DaemonKind {
		return true
	}
	session, err := client.Call(ctx, c.sidecar, codec.OpSessionShow, codec.None{})
	return err == nil && session.Epoch == job.Epoch
}

// withdrawPrompt ends the input_wanted event of a prompt that a reply shows, by a wait
// that matches the line at offset. If that fails, the model is told of the prompt twice.
func (c *call) withdrawPrompt(ctx context.Context, job codec.Job, offset int64) {
	const anyLine = "^"
	if job.Kind == codec.DaemonKind {
		_, _ = c.sidecar.WaitDaemon(ctx, codec.DaemonWaitParams{DaemonRef: codec.DaemonRef{JobID: job.ID}, Pattern: anyLine, Offset: offset, TimeoutMS: new(int64(0))})
		return
	}
	// If the job has just ended, its result is not acknowledged here, and so comes later.
	_, _ = client.Call(ctx, c.sidecar, codec.OpWait, codec.WaitParams{JobRef: codec.JobRef{JobID: job.ID}, Pattern: anyLine, Offset: offset, TimeoutMS: new(int64(0))})
}

// skipShown makes a pattern wait start after the lines that the model has been shown.
func (c *call) skipShown(ctx context.Context, params *codec.WaitParams) error {
	pattern, err := codec.Pattern("pattern", params.Pattern)
	if err != nil {
		return err
	}
	job, err := c.sidecar.Get(ctx, params.JobID) // which may be an agent id
	if err != nil {
		return err
	}
	params.JobID = job.ID
	position, err := c.reader().Position(job.ID)
	if err != nil {
		return err
	}
	params.Offset = position.SearchFrom(pattern)
	return nil
}

// hubWait waits for the first result or message. When it times out,
// it shows the new output of the jobs that it waited for.
func hubWait(ctx context.Context, c *call, params codec.HubWaitParams) error {
	const minBytes = 400 // for each job, which bounds how many are read
	return consumeAs(ctx, c, codec.OpHubWait, params, func(body *codec.HubWaitReply) reply {
		r := reply{body: body}
		if !body.TimedOut {
			return r
		}
		awaited := slices.DeleteFunc(slices.Clone(body.Jobs), func(job codec.Job) bool {
			named := slices.Contains(params.IDs, job.ID) || slices.Contains(params.IDs, codec.OrZero(job.AgentID))
			return job.Status != codec.Running || len(params.IDs) > 0 && !named
		})
		awaited = awaited[:min(len(awaited), maxNewBytes/minBytes)]
		for _, job := range awaited {
			c.addNewOutput(ctx, &r, job, maxNewBytes/int64(len(awaited)))
		}
		return r
	})
}
