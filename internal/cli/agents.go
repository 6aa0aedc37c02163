package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/harness"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/mcp"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

func (a *app) agentCommands() []*cobra.Command {
	return []*cobra.Command{
		a.installCommand(),
		ofHarness(command(a, "uninstall", "Take jobcar out of a coding agent's settings", "jobcar uninstall claude", a.uninstall)),
		command(a, "mcp", "Serve jobs as MCP tools, on stdin and stdout", "jobcar mcp\njobcar --session reviewer mcp --tool_prefix yao_", a.serveMCP),
		a.hookCommand(),
		codexSandboxCommand(),
		codexSandboxedCommand(),
	}
}

// agentOptions names no session unless the user did: an agent must never get
// the one that a person at a shell has by default.
func (a *app) agentOptions() client.Options {
	options := client.Options{Home: string(a.target.Home), Settings: a.target.Given}
	if a.session != "" || os.Getenv(home.SessionVariable) != "" {
		options.Session = a.target.Session
	}
	return options
}

// untilSignalled ends a context at the first signal to leave. The second kills.
func untilSignalled(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, release := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(ctx, release)
	return ctx, release
}

// harnessRef is the first argument of a command about one harness.
type harnessRef struct {
	Name    string `json:"harness" required:"true" help:"pi, oh-my-pi, claude, codex or opencode"`
	harness *harness.Harness
}

// Check finds the harness.
func (r *harnessRef) Check() (err error) {
	r.harness, err = harness.Named(r.Name)
	return err
}

func ofHarness(cmd *cobra.Command) *cobra.Command {
	cmd.ValidArgsFunction = cobra.FixedCompletions(harness.Names(), cobra.ShellCompDirectiveNoFileComp)
	return cmd
}

type mcpFlags struct {
	ToolPrefix string `json:"tool_prefix" help:"put this before each tool's name, as in yao_job_start"`
	MaxChars   int    `json:"max_chars" default:"20000" help:"fit each reply into this many characters"`
	MaxWaitMS  int64  `json:"max_wait_ms" help:"reply to every call within about this many milliseconds (default 50000; with --harness, 55 minutes)"`
	Harness    string `json:"harness" help:"leave results to this harness's adapter, as install arranges"`
	harness    *harness.Harness
}

// Check refuses a budget that no job fits, and names that clients would.
func (f *mcpFlags) Check() (err error) {
	const leastChars, longestPrefix = 4000, 32
	switch {
	case f.MaxChars < leastChars:
		return codec.InvalidArgument.Errorf("max_chars must be at least %d", leastChars)
	case len(f.ToolPrefix) > longestPrefix || subjects.CheckName("a"+f.ToolPrefix) != nil:
		return codec.InvalidArgument.Errorf("tool_prefix may have up to %d of A-Z, a-z, 0-9, _ and -", longestPrefix)
	case f.Harness != "":
		f.harness, err = harness.Named(f.Harness)
	}
	return err
}

func (a *app) serveMCP(ctx context.Context, f *mcpFlags) error {
	ctx, release := untilSignalled(ctx) // as many clients end a server, which may still have to acknowledge
	defer release()
	a.evaluated = true
	err := mcp.Serve(ctx, mcp.LineTransport(os.Stdin, os.Stdout), mcp.Config{
		Client: a.agentOptions(), ToolPrefix: f.ToolPrefix, Harness: f.harness, MaxChars: f.MaxChars, MaxWait: protocol.Millis(f.MaxWaitMS),
	})
	if ctx.Err() != nil {
		return nil // it was asked to end
	}
	return err
}
