package mcp

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/joblines"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
)

// A group has no tools of its own. job_start starts one when it is given jobs, and job_wait,
// job_get and job_stop take a group in place of a job_id.

// groupStartParams is codec.GroupStartParams with the name in group, where it is optional.
type groupStartParams struct {
	Jobs              codec.JobLines `json:"jobs" required:"true" help:"the jobs"`
	Until             codec.Until    `json:"until,omitempty" default:"all" oneof:"all first_success first_failure" help:"the condition"`
	codec.StartParams `optional:"true"`
}

// Check replaces that of a single start. The defaults are checked with each job.
func (*groupStartParams) Check() error { return nil }

// groupRef is codec.GroupRef as a model gives it.
type groupRef struct {
	Group string `json:"group" required:"true" help:"the group's name"`
}

func (r groupRef) ref() codec.GroupRef { return codec.GroupRef{Name: r.Group} }

type groupWaitParams struct {
	groupRef
	TimeoutMS *int64 `json:"timeout_ms,omitempty" default:"60000" help:"how long to wait"`
	Limit     int    `json:"limit,omitempty" help:"the most results to take"`
}

var (
	opGroupStart = codec.Op[groupStartParams, codec.GroupStartReply]{Name: codec.OpGroupStart.Name}
	opGroupWait  = codec.Op[groupWaitParams, codec.GroupWaitReply]{Name: codec.OpGroupWait.Name}
)

// onGroup is the action of an operation that takes only a group's name.
func onGroup(op codec.Op[codec.GroupRef, codec.GroupStatus]) action {
	return newAction(codec.Op[groupRef, codec.GroupStatus]{Name: op.Name}, func(ctx context.Context, c *call, params groupRef) error {
		return ask(ctx, c, op, params.ref())
	})
}

func startGroup(ctx context.Context, c *call, params groupStartParams) error {
	group := codec.GroupStartParams{GroupRef: codec.GroupRef{Name: groupName(params)}, Until: params.Until}
	group.RequestID = params.RequestID
	jobs, err := membersOf(params)
	if err != nil {
		return err
	}
	ctx, err = c.prepareStarts(ctx, jobs...)
	if err != nil {
		return err
	}
	// Each job is sent whole, with no defaults, so what starts is exactly what was judged.
	var members []codec.StartParams
	for _, job := range jobs {
		members = append(members, *job)
	}
	started, err := c.sidecar.StartGroup(ctx, group, members...)
	if err != nil {
		return err
	}
	if len(c.sandbox) > 0 && params.RequestID == "" {
		for _, id := range started.JobIDs {
			c.sandboxes.Store(id, c.sandbox)
		}
	}
	if !params.Background {
		c.started.Store(&started.Group)
		return c.takeGroup(ctx, codec.GroupWaitParams{GroupRef: group.GroupRef, TimeoutMS: new(c.waitMS("background_after_ms", params.BackgroundAfterMS))})
	}
	const maxListed = 50
	r := reply{body: started}
	if len(started.JobIDs) > maxListed {
		r.note = fmt.Sprintf("It has %d jobs; %sjob_list with group lists them.", len(started.JobIDs), c.ToolPrefix)
		started.JobIDs = nil
	}
	return c.answer(ctx, r)
}

// groupName returns the name that the model gave, or makes one that a repeat would have too.
func groupName(params groupStartParams) string {
	if params.Group != "" {
		return params.Group
	}
	seed := params.RequestID
	if seed == "" {
		seed = codec.RandomToken()
	}
	return fmt.Sprintf("group-%.4x", sha256.Sum256([]byte(seed)))
}

// membersOf returns a group's jobs, with the defaults filled in.
func membersOf(params groupStartParams) ([]*codec.StartParams, error) {
	var lines strings.Builder
	known := parametersOf(new(codec.StartParams))
	for number, line := range joblines.Lines(params.Jobs) {
		var args arguments
		if command := ""; json.Unmarshal([]byte(line), &command) == nil {
			args = arguments{"command": json.RawMessage(line)}
		} else if json.Unmarshal([]byte(line), &args) != nil {
			return nil, joblines.AtLine(number, codec.InvalidArgument.Errorf("a job must be an object of start parameters"))
		}
		if err := args.settle("a job", known); err != nil {
			return nil, joblines.AtLine(number, err)
		}
		fmt.Fprintf(&lines, "%s\n", marshal.JSON.Encode(args))
	}
	defaults := protocol.StartRequest{StartParams: params.StartParams}
	defaults.Group = ""
	defaults.RequestID = ""
	defaults.BackgroundAfterMS = 0
	// The sidecar applies its own limit to the number of jobs.
	parsed, err := joblines.Parse(codec.JobLines(lines.String()), defaults, joblines.Limits{MaxJobs: lines.Len() + 1, MaxDepth: marshal.MaxDepth})
	var jobs []*codec.StartParams
	for i := range parsed {
		jobs = append(jobs, &parsed[i].StartParams)
	}
	return jobs, err
}

func waitForGroup(ctx context.Context, c *call, params groupWaitParams) error {
	if *params.TimeoutMS > 0 {
		*params.TimeoutMS = c.waitMS("timeout_ms", *params.TimeoutMS)
	}
	return c.takeGroup(ctx, codec.GroupWaitParams{GroupRef: params.ref(), TimeoutMS: params.TimeoutMS, Limit: params.Limit})
}

// takeGroup waits for a group, and replies with a batch of its results.
func (c *call) takeGroup(ctx context.Context, wait codec.GroupWaitParams) error {
	// A reply drops no result, so it takes no more of them than it has room for.
	const minCharsEach = 400
	room := c.MaxChars / minCharsEach
	wait.Limit = min(cmp.Or(wait.Limit, room), room)
	return consumeAs(ctx, c, codec.OpGroupWait, wait, func(body *codec.GroupWaitReply) reply {
		r := reply{body: body}
		if body.More {
			r.note = fmt.Sprintf("%sjob_wait with this group gives the rest.", c.ToolPrefix)
		}
		return r
	})
}
