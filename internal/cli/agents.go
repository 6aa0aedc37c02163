package cli

import (
	"context"
	"os"
	"os/signal"
	"strings"
	"syscall"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/mcp"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

func (a *app) agentCommands() []*cobra.Command {
	return []*cobra.Command{
		command(a, "mcp", "Serve jobs as MCP tools, on stdin and stdout", "jobcar mcp\njobcar --session reviewer mcp --tool_prefix yao_", a.serveMCP),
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

type mcpFlags struct {
	ToolPrefix string `json:"tool_prefix" help:"put this before each tool's name, as in yao_job_start"`
	MaxChars   int    `json:"max_chars" default:"20000" help:"fit each reply into this many characters"`
	Harness    string `json:"harness" help:"leave results to this harness's adapter, as install arranges"`
}

// Check refuses a budget that no job fits, and names that clients would.
func (f *mcpFlags) Check() error {
	const leastChars, longestPrefix = 4000, 32
	switch {
	case f.MaxChars < leastChars:
		return codec.InvalidArgument.Errorf("max_chars must be at least %d", leastChars)
	case len(f.ToolPrefix) > longestPrefix || subjects.CheckName("a"+f.ToolPrefix) != nil:
		return codec.InvalidArgument.Errorf("tool_prefix may have up to %d of A-Z, a-z, 0-9, _ and -", longestPrefix)
	case strings.Trim(f.Harness, "abcdefghijklmnopqrstuvwxyz-") != "":
		return codec.InvalidArgument.Errorf("harness must be a name")
	}
	return nil
}

func (a *app) serveMCP(ctx context.Context, f *mcpFlags) error {
	// Many clients end a server by a signal, and it may still have to acknowledge.
	ctx, release := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(ctx, release)
	defer release()
	a.evaluated = true
	err := mcp.Serve(ctx, &sdk.StdioTransport{}, mcp.Config{Client: a.agentOptions(), ToolPrefix: f.ToolPrefix, Harness: f.Harness, MaxChars: f.MaxChars})
	if ctx.Err() != nil {
		return nil //nolint:nilerr // it was asked to end
	}
	return err
}
