package client

import (
	"context"

	"github.com/jobcar/jobcar/codec"
)

// Grep returns the numbered lines of a job's output that match a regular expression,
// each with around lines on either side.
func (c *Client) Grep(ctx context.Context, jobID, pattern string, around int) (*codec.Output, error) {
	return Call(ctx, c, codec.OpOutput, codec.OutputParams{JobRef: codec.JobRef{JobID: jobID}, Grep: pattern, Around: around})
}

// LastLines returns the last n lines of a job's output.
func (c *Client) LastLines(ctx context.Context, jobID string, n int) (*codec.Output, error) {
	return Call(ctx, c, codec.OpOutput, codec.OutputParams{JobRef: codec.JobRef{JobID: jobID}, Lines: &n})
}

// Screen returns what a terminal shows of a job's output now.
func (c *Client) Screen(ctx context.Context, jobID string) (*codec.Output, error) {
	return Call(ctx, c, codec.OpOutput, codec.OutputParams{JobRef: codec.JobRef{JobID: jobID}, Screen: true})
}
