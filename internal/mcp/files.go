package mcp

import (
	"cmp"
	"context"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/toolcall"
)

type applyParams struct {
	codec.JobRef
	WorkingDir string `json:"working_dir,omitempty" help:"a directory in the tree to change, if that is not the project's"`
}

var (
	opApply = codec.Op[applyParams, codec.ApplyReply]{Name: "apply"}
	opFetch = codec.Op[codec.FetchParams, codec.Fetched]{Name: "fetch"}
)

func apply(ctx context.Context, c *call, params applyParams) error {
	dir, err := c.localPath(params.WorkingDir)
	if err != nil {
		return err
	}
	if c.authority() != nil {
		ctx = protocol.WithPrivateDir(ctx, c.Client.Home)
	}
	var refusal error
	applied, err := c.sidecar.Apply(c.checkingWrites(ctx, &refusal), params.JobID, dir)
	if err != nil {
		return cmp.Or(refusal, err)
	}
	r := reply{body: applied}
	if len(applied.Files) == 0 {
		r.note = "The tree has this patch already."
	}
	return c.answer(ctx, r)
}

func fetch(ctx context.Context, c *call, params codec.FetchParams) (err error) {
	if params.To, err = c.localPath(params.To); err != nil {
		return err
	}
	var refusal error
	fetched, err := c.sidecar.Fetch(c.checkingWrites(ctx, &refusal), params)
	if err != nil {
		return cmp.Or(refusal, err)
	}
	r := reply{body: fetched}
	if len(fetched.Files) == 0 {
		r.note = "It has no files; a job leaves them in $JOBCAR_ARTIFACTS."
	}
	return c.answer(ctx, r)
}

// checkingWrites returns a context with which the client asks the harness before it writes.
// The harness's error is kept in refusal, since it may be a question, which the client would not pass on.
func (c *call) checkingWrites(ctx context.Context, refusal *error) context.Context {
	return protocol.WithWriteCheck(ctx, func(paths []string) error {
		if len(paths) == 0 {
			return nil
		}
		var asked toolcall.Call
		asked.AddWrites(paths...)
		_, *refusal = c.authorize(ctx, &asked)
		return *refusal
	})
}
