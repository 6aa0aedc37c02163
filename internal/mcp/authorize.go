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
	"github.com/jobcar/jobcar/sidecar/client"
)

// The tools that run a command, or type into one, first get the harness's leave.
// It judges the parameters after they are bound, so it sees exactly what will run.

func startJob(ctx context.Context, c *call, params codec.StartParams) (err error) {
	params.Caller, err = c.authorize(ctx, harness.ToolCall{Start: &params, Remote: c.isElsewhere(params.On) || params.Pool != ""})
	if err != nil {
		return err
	}
	if !params.Background {
		params.BackgroundAfterMS = c.waitMS("background_after_ms", params.BackgroundAfterMS)
	}
	ctx = client.OnStarted(ctx, func(id string) { c.started.Store(&id) })
	return consume(ctx, c, codec.OpStart, params)
}

func startDaemon(ctx context.Context, c *call, params codec.DaemonStartParams) (err error) {
	params.Caller, err = c.authorize(ctx, harness.ToolCall{Start: new(params.Process()), Remote: c.isElsewhere(params.On)})
	if err != nil {
		return err
	}
	return ask(ctx, c, codec.OpDaemonStart, params)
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
	params.Caller, err = c.authorize(ctx, harness.ToolCall{Start: start, Target: daemon, Remote: c.isElsewhere(codec.OrZero(daemon.Runner))})
	if err != nil {
		return err
	}
	return ask(ctx, c, codec.OpDaemonRestart, params)
}

func sendInput(ctx context.Context, c *call, params codec.InputParams) error {
	job, err := c.sidecar.Get(ctx, params.JobID)
	if err != nil {
		return err
	}
	params.JobID = job.ID // an agent id could name another job by the time that the input is sent
	remote := job.Pool != "" || c.isElsewhere(codec.OrZero(job.Runner))
	asked := harness.ToolCall{Input: &params, Target: job, Remote: remote}
	if sandbox, known := c.sandboxes.Load(job.ID); known {
		asked.TargetSandbox = sandbox.([]string)
	}
	if _, err := c.authorize(ctx, asked); err != nil {
		return err
	}
	return ask(ctx, c, codec.OpInput, params)
}

// isElsewhere reports whether a runner is not the sidecar that serves this call.
func (c *call) isElsewhere(runner string) bool {
	own := c.session(c.from)
	if ids.IsJob(own) { // a job's session is served by its runner
		own = os.Getenv(home.RunnerVariable)
	}
	return runner != "" && runner != own
}

// authorize asks the harness about a command. It returns the caller to start it for.
func (c *call) authorize(ctx context.Context, asked harness.ToolCall) (*codec.Caller, error) {
	asked.Meta = c.request.Params.Meta
	asked.Home = c.Client.Home
	asked.From = c.from
	judge := cmp.Or(c.Harness, harness.OfRequest(asked.Meta))
	if judge == nil {
		return client.OwnCaller(), nil
	}
	c.clock.stop() // the harness may be asking the user
	grant, err := judge.Authorize(ctx, asked)
	c.clock.resume()
	if err != nil {
		return nil, err
	}
	if len(grant.Sandbox) > 0 && asked.Remote {
		return nil, codec.PermissionDenied.Errorf("%s confines its commands to a sandbox, which cannot follow one to another runner; leave out on and pool", judge)
	}
	if grant.Ask != "" {
		if err := c.confirm(grant.Ask); err != nil {
			return nil, err
		}
	}
	c.sandbox = grant.Sandbox
	caller := client.OwnCaller()
	caller.Sandbox = grant.Sandbox
	if grant.Env != nil {
		caller.Env = strings.Join(grant.Env, "\x00")
	}
	return caller, nil
}

// noteSandbox remembers which sandbox a job was started in.
func (c *call) noteSandbox(reply any) {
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
	} else { // it may be the job of an earlier call
		c.sandboxes.LoadOrStore(job.ID, c.sandbox)
	}
}
