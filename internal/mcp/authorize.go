package mcp

import (
	"cmp"
	"context"
	"os"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/harness"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/procstate"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/sidecar/client"
)

// The tools that run a command, or type into one, first ask the harness whether that
// is allowed. It is asked after the parameters are bound, so it sees exactly what will run.

func startJob(ctx context.Context, c *call, params codec.StartParams) error {
	caller, err := c.authorize(ctx, harness.ToolCall{Start: &params, Remote: c.isRemote(params.On) || params.Pool != ""})
	if err != nil {
		return err
	}
	if !params.Background {
		params.BackgroundAfterMS = c.waitMS("background_after_ms", params.BackgroundAfterMS)
	}
	ctx = client.OnStarted(ctx, func(id string) { c.started.Store(&id) })
	return consumeAs(protocol.WithCaller(ctx, caller), c, codec.OpStart, params, func(started *codec.StartReply) reply {
		r := reply{body: started}
		if !params.Background && !started.Status.Ended() { // its wait has timed out
			r.note = "It goes on in the background."
			c.addNewOutput(ctx, &r, started.Job, maxNewBytes)
		}
		return r
	})
}

func startDaemon(ctx context.Context, c *call, params codec.DaemonStartParams) error {
	caller, err := c.authorize(ctx, harness.ToolCall{Start: new(params.Process()), Remote: c.isRemote(params.On)})
	if err != nil {
		return err
	}
	return ask(protocol.WithCaller(ctx, caller), c, codec.OpDaemonStart, params)
}

func restartDaemon(ctx context.Context, c *call, params codec.DaemonRestartParams) error {
	daemon, err := c.sidecar.Daemon(ctx, params.JobID)
	if err != nil {
		return err
	}
	params.JobID = daemon.ID
	script := daemon.Command
	if argv := daemon.CommandArgv; len(argv) > 0 {
		script = argv[len(argv)-1] // the command with its args
	}
	start := &codec.StartParams{Command: script, WorkingDir: daemon.WorkingDir, Env: params.Env, PTY: daemon.PTY, Stdin: true}
	caller, err := c.authorize(ctx, harness.ToolCall{Start: start, Target: daemon, Remote: c.isRemote(codec.OrZero(daemon.Runner))})
	if err != nil {
		return err
	}
	return ask(protocol.WithCaller(ctx, caller), c, codec.OpDaemonRestart, params)
}

func sendInput(ctx context.Context, c *call, params codec.InputParams) error {
	job, err := c.sidecar.Get(ctx, params.JobID)
	if err != nil {
		return err
	}
	params.JobID = job.ID // an agent id could name another job by the time that the input is sent
	remote := job.Pool != "" || c.isRemote(codec.OrZero(job.Runner))
	asked := harness.ToolCall{Input: &params, Target: job, Remote: remote}
	if sandbox, known := c.sandboxes.Load(job.ID); known {
		asked.TargetSandbox = sandbox.([]string)
	}
	if _, err := c.authorize(ctx, asked); err != nil {
		return err
	}
	return ask(ctx, c, codec.OpInput, params)
}

// isRemote reports whether a runner is not the sidecar that serves this call.
func (c *call) isRemote(runner string) bool {
	own := c.session(c.from)
	if ids.IsJob(own) { // a job's session is served by its runner
		own = os.Getenv(home.RunnerVariable)
	}
	return runner != "" && runner != own
}

// authorize asks the harness whether a command may run, and the user if the harness
// says so. It returns the Caller to start the command with, which holds its sandbox and
// environment.
func (c *call) authorize(ctx context.Context, asked harness.ToolCall) (*protocol.Caller, error) {
	asked.Meta = c.request.Params.Meta
	asked.Home = c.Client.Home
	asked.From = c.from
	authority := cmp.Or(c.Harness, harness.OfRequest(asked.Meta))
	if authority == nil {
		return procstate.OwnCaller(), nil
	}
	c.clock.stop() // the harness may be asking the user
	grant, err := authority.Authorize(ctx, asked)
	c.clock.resume()
	if err != nil {
		return nil, err
	}
	if len(grant.Sandbox) > 0 && asked.Remote {
		return nil, codec.PermissionDenied.Errorf("%s confines its commands to a sandbox, which cannot follow one to another runner; leave out on and pool", authority)
	}
	if grant.Ask != "" {
		if err := c.confirm(grant.Ask); err != nil {
			return nil, err
		}
	}
	c.sandbox = grant.Sandbox
	caller := procstate.OwnCaller()
	caller.Sandbox = grant.Sandbox
	if grant.Env != nil {
		caller.Env = strings.Join(grant.Env, "\x00")
	}
	return caller, nil
}

// recordSandbox remembers which sandbox a job was started in.
func (c *call) recordSandbox(reply any) {
	var job codec.Job
	switch reply := reply.(type) {
	case *codec.StartReply:
		job = reply.Job
	case *codec.DaemonReply:
		job = reply.Job
	}
	if len(c.sandbox) == 0 || !job.Sandboxed || job.Status.Ended() {
		return
	}
	if c.args.text("request_id") == "" {
		c.sandboxes.Store(job.ID, c.sandbox)
	} else { // a repeat may return an earlier call's job, which keeps its own sandbox
		c.sandboxes.LoadOrStore(job.ID, c.sandbox)
	}
}
