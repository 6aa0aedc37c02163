package mcp

import (
	"context"

	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/shown"
)

// look is what a reply shows of one job's output.
type look struct {
	jobID string
	// offset is the end of what it shows in order.
	offset  int64
	excerpt shown.Excerpt
}

// reader returns how far the calling conversation has read in its jobs.
func (c *call) reader() shown.Reader {
	return shown.NewReader(home.Home(c.Client.Home), c.session(c.from), c.from.ID)
}

// recordLooks notes what a reply shows. It returns the positions from before, by job id.
func (c *call) recordLooks(ctx context.Context, r reply) (undo map[string]shown.Position) {
	undo = map[string]shown.Position{}
	for _, l := range r.looks {
		before, err := c.reader().Update(ctx, l.jobID, func(p *shown.Position) {
			p.Advance(l.offset)
			p.Add(l.excerpt)
		})
		// After a failure the model may see this output again, which is better than losing the reply.
		if _, known := undo[l.jobID]; err == nil && !known {
			undo[l.jobID] = before
		}
	}
	return undo
}

// undoLooks puts positions back, after a reply that the client did not receive.
func (c *call) undoLooks(ctx context.Context, undo map[string]shown.Position) {
	for id, before := range undo {
		_, _ = c.reader().Update(ctx, id, func(p *shown.Position) { *p = before }) // job_output still has what is then skipped
	}
}
