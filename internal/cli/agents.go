package cli

import (
	"context"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/harness"
	"github.com/jobcar/jobcar/internal/mcp"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

// agentCommands connect coding agents to jobcar.
type agentCommands struct{ deps }

func (a agentCommands) all(prepare func(*cobra.Command, []string) error) []*cobra.Command {
	return []*cobra.Command{
		a.installCommand(),
		ofHarness(command("uninstall", "Take jobcar out of a coding agent's settings", "jobcar uninstall claude", a.uninstall)),
		command("mcp", "Serve jobs as MCP tools, on stdin and stdout", "jobcar mcp\njobcar --session reviewer mcp --tool_prefix yao_", a.serveMCP),
		a.hookCommand(prepare),
		codexSandboxCommand(),
		codexSandboxedCommand(),
		codexAccessCommand(),
	}
}

// agentOptions returns the options of an agent's client. They name no session unless
// the user did, because an agent must never get the default session of a person at a
// shell.
func (a agentCommands) agentOptions() client.Options {
	options := client.Options{Home: string(a.target.Home), Settings: a.target.Given}
	if a.flags.namesSession() {
		options.Session = a.target.Session
	}
	return options
}

// untilSignalled returns a context that ends at the first SIGINT, SIGTERM or SIGHUP. A
// second signal kills the process.
func untilSignalled(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, release := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(ctx, release)
	return ctx, release
}

// harnessRef is the first argument of a command about one harness.
type harnessRef struct {
	Name    string `json:"harness" required:"true" help:"the coding agent"`
	harness *harness.Harness
}

// Check finds the harness.
func (r *harnessRef) Check() (err error) {
	r.harness, err = harness.Named(r.Name)
	return err
}

// ofHarness lists the harnesses in the help and the completions of a command that takes a
// harnessRef, and in its error when it is given none.
func ofHarness(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().Lookup("harness").Usage += ": " + strings.Join(harness.Names(), ", ")
	cmd.ValidArgsFunction = cobra.FixedCompletions(harness.Names(), cobra.ShellCompDirectiveNoFileComp)
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 && !cmd.Flags().Changed("harness") {
			return codec.InvalidArgument.Errorf("harness is required; give one of %s", strings.Join(harness.Names(), ", "))
		}
		return run(cmd, args)
	}
	return cmd
}

type mcpFlags struct {
	ToolPrefix string `json:"tool_prefix" help:"put this before each tool's name, as in yao_job_start"`
	MaxChars   int    `json:"max_chars" default:"20000" help:"fit each reply into this many characters"`
	MaxWaitMS  int64  `json:"max_wait_ms" help:"reply to every call within about this many milliseconds (default 50000; with --harness, 55 minutes)"`
	Harness    string `json:"harness" help:"leave results to this harness's adapter, as install arranges"`
	harness    *harness.Harness
}

// Check refuses a budget that no job fits in, and a prefix that clients would refuse.
func (f *mcpFlags) Check() (err error) {
	const (
		minChars  = 4000
		maxPrefix = 32
	)
	switch {
	case f.MaxChars < minChars:
		return codec.InvalidArgument.Errorf("max_chars must be at least %d", minChars)
	case len(f.ToolPrefix) > maxPrefix || subjects.CheckName("a"+f.ToolPrefix) != nil:
		return codec.InvalidArgument.Errorf("tool_prefix may have up to %d of A-Z, a-z, 0-9, _ and -", maxPrefix)
	case f.Harness != "":
		f.harness, err = harness.Named(f.Harness)
	}
	return err
}

func (a agentCommands) serveMCP(ctx context.Context, f *mcpFlags) error {
	ctx, release := untilSignalled(ctx) // many clients end a server by a signal, when it may still have to acknowledge
	defer release()
	a.out.reserved = true
	err := mcp.Serve(ctx, mcp.LineTransport(os.Stdin, os.Stdout), mcp.Config{
		Client: a.agentOptions(), ToolPrefix: f.ToolPrefix, Harness: f.harness, MaxChars: f.MaxChars, MaxWait: protocol.Millis(f.MaxWaitMS),
	})
	if ctx.Err() != nil {
		return nil // it was asked to end
	}
	return err
}
