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
	"github.com/jobcar/jobcar/internal/toolcall"
)

// The tools that run a command, type into one, instruct an agent or touch the user's files
// first ask the harness whether that is allowed. It is asked after the parameters are bound,
// so it sees exactly what will be done.

func startDaemon(ctx context.Context, c *call, params codec.DaemonStartParams) error {
	process := params.Process()
	ctx, err := c.prepareStarts(ctx, &process)
	if err != nil {
		return err
	}
	params.WorkingDir = process.WorkingDir
	params.Secret = process.Secret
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
	target := c.target(daemon)
	asked := toolcall.Call{Targets: []toolcall.Target{target}}
	asked.AddStart(&codec.StartParams{Command: script, WorkingDir: daemon.WorkingDir, Env: params.Env, Secret: params.Secret}, target.Remote)
	caller, err := c.authorize(ctx, &asked)
	if err != nil {
		return err
	}
	if params.Secret, err = fillSecrets(params.Secret, caller); err != nil {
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
	if _, err := c.authorize(ctx, &toolcall.Call{Input: &params, Targets: []toolcall.Target{c.target(job)}}); err != nil {
		return err
	}
	return ask(ctx, c, codec.OpInput, params)
}

// target returns a job with what this server knows of where it runs.
func (c *call) target(job *codec.Job) toolcall.Target {
	target := toolcall.Target{Job: *job, Remote: job.Pool != "" || c.isRemote(codec.OrZero(job.Runner))}
	if sandbox, known := c.sandboxes.Load(job.ID); known {
		target.Sandbox = sandbox.([]string)
	}
	return target
}

// isRemote reports whether a runner is not the sidecar that serves this call.
func (c *call) isRemote(runner string) bool {
	own := c.session(c.from)
	if ids.IsJob(own) { // a job's session is served by its runner
		own = os.Getenv(home.RunnerVariable)
	}
	return runner != "" && runner != own
}

// authority returns the harness whose rules apply to the call, or nil.
func (c *call) authority() *harness.Harness {
	return cmp.Or(c.Harness, harness.OfRequest(c.request.Params.Meta))
}

// authorize asks the harness whether all of a call may be done, and the user if the harness
// says so. It returns the Caller to start commands with, which holds their sandbox and
// environment.
func (c *call) authorize(ctx context.Context, asked *toolcall.Call) (*protocol.Caller, error) {
	authority := c.authority()
	if authority == nil {
		return procstate.OwnCaller(), nil
	}
	asked.Compact()
	c.clock.stop() // the harness may be asking the user
	grant, err := authority.Authorize(ctx, harness.ToolCall{Call: *asked, Meta: c.request.Params.Meta, Home: c.Client.Home, From: c.from})
	c.clock.resume()
	if err != nil {
		return nil, err
	}
	if len(grant.Sandbox) > 0 && asked.Remote() {
		return nil, codec.PermissionDenied.Errorf("%s confines its commands to a sandbox, which cannot follow one to another runner; leave out on and pool", authority)
	}
	if grant.Ask != "" {
		if err := c.confirm(grant.Ask, grant.Check); err != nil {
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
