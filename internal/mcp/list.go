package mcp

import (
	"context"
	"slices"

	"github.com/jobcar/jobcar/codec"
)

// listParams selects jobs, or daemons.
type listParams struct {
	codec.ListParams
	Daemons bool `json:"daemons,omitempty" help:"list daemons in place of jobs"`
}

// listReply is a page of jobs. The first also has the daemons that run.
type listReply struct {
	codec.JobList
	Daemons []codec.Job `json:"daemons,omitempty"`
}

var opList = codec.Op[listParams, listReply]{Name: codec.OpList.Name}

func list(ctx context.Context, c *call, params listParams) error {
	if params.Daemons {
		if params.Status != "all" {
			return codec.InvalidArgument.Errorf("status does not go with daemons")
		}
		return ask(ctx, c, codec.OpDaemonList, params.Paging)
	}
	jobs, err := c.sidecar.List(ctx, params.ListParams)
	if err != nil {
		return err
	}
	body := &listReply{JobList: *jobs}
	r := reply{body: body}
	if params.Offset == 0 && (params.Status == "all" || params.Status == string(codec.Running)) {
		daemons, err := c.sidecar.Daemons(ctx, codec.Paging{})
		if err != nil {
			return err
		}
		body.Daemons = slices.DeleteFunc(daemons.Daemons, func(daemon codec.Job) bool { return daemon.Status.Ended() })
		if daemons.HasMore {
			r.note = "Older daemons may run too; set daemons to list them."
		}
	}
	return c.answer(ctx, r)
}
