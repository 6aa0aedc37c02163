package main

import (
	"context"
	"os"

	"al.essio.dev/pkg/shellescape"

	"github.com/jobcar/jobcar/sidecar/client"
)

// caller performs an operation, and returns all that its user would be told. It consumes the
// results that it is given. The operations are those of the protocol, the commands fetch and ps, and:
//
//	group  {name, jobs}   starts a group, and takes all of its results
//	work   {pool, count}  does that many tasks, each by returning the word of its input in upper case
type caller func(ctx context.Context, op string, params arguments) (string, error)

// front is one of jobcar's interfaces, with a home of its own.
type front struct {
	name string
	open func(context.Context, *front) (caller, error)
	// lacks has the operations that the interface does not offer.
	lacks []string

	rig *rig
	// client is for the work around a feature, such as filling a queue.
	client   *client.Client
	call     caller
	backlogs map[int]backlog // by size
}

// openFronts returns those that it has begun to open, also with an error.
func openFronts(ctx context.Context, spec Spec) (fronts []*front, err error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	for _, f := range []*front{
		{name: "CLI", open: openCLI},
		{name: "Go", open: openGo, lacks: []string{"ps"}},
		{name: "TypeScript", open: openTypeScript, lacks: []string{"ps"}},
		{name: "raw NATS", open: openRaw, lacks: []string{"ps"}},
		{name: "MCP", open: openMCP, lacks: []string{"ps", "work", "why", "pool_list"}},
		{name: "hook", open: openHook, lacks: []string{"ps", "work", "why", "pool_list", "output", "read", "fetch"}},
	} {
		f.rig = newRig(spec.Binary, spec.Dir, spec.Flags...)
		f.backlogs = map[int]backlog{}
		fronts = append(fronts, f)
		if _, err := f.rig.jobcar("up", "--agent", "instant="+shellescape.QuoteCommand([]string{program, instantAgentRole})); err != nil {
			return fronts, err
		}
		if f.client, err = f.rig.connect(ctx); err != nil {
			return fronts, err
		}
		if f.call, err = f.open(ctx, f); err != nil {
			return fronts, err
		}
	}
	return fronts, nil
}
