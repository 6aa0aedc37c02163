// Package mcp serves jobcar's operations as Model Context Protocol tools.
//
// A model pays for every byte of a tool's definition and of its replies, so both are
// lean: see tools.go and lean.go.
//
// A result in a reply is acknowledged only after that reply has been written,
// and only if the call was not cancelled: see outcome.go.
package mcp

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/harness"
	"github.com/jobcar/jobcar/internal/version"
	"github.com/jobcar/jobcar/sidecar/client"
)

// Config describes a server.
type Config struct {
	// Client reaches the sidecar. Its Session is empty unless the user named one.
	Client     client.Options
	ToolPrefix string
	// Harness is the one whose adapter delivers results. If it is nil, they are added to replies.
	Harness  *harness.Harness
	MaxChars int
	// MaxWait is how long a call may wait. The client's own timeout must be a little
	// longer. Zero chooses a default, which depends on whether there is a Harness.
	MaxWait time.Duration
}

type server struct {
	Config
	defaultSession string // the session of calls that name no conversation
	outcomes       *outcomes
	toolNames      *strings.Replacer // turns the commands that an error suggests into tool names
	calls          sync.WaitGroup
	roots          rootsState
	sandboxes      sync.Map // by job id: the sandbox that this server started it in
}

// Serve answers one client, until it leaves or ctx ends.
func Serve(ctx context.Context, transport sdk.Transport, cfg Config) error {
	cfg.MaxWait = cmp.Or(cfg.MaxWait, maxWaitFor(cfg.Harness))
	s := &server{Config: cfg, defaultSession: "mcp-" + codec.RandomToken(), outcomes: newOutcomes(transport)}
	mcpServer := sdk.NewServer(&sdk.Implementation{Name: "jobcar", Version: version.Release}, &sdk.ServerOptions{
		Instructions: s.instructions(),
		Capabilities: &sdk.ServerCapabilities{Experimental: harness.Capabilities()},
	})
	mcpServer.AddReceivingMiddleware(s.hideFromOtherHarnesses, s.advertiseSurroundings)
	for _, t := range s.tools() {
		mcpServer.AddTool(t.describe(cfg.ToolPrefix, surroundings{}), s.handler(t))
	}
	s.toolNames = toolNames(cfg.ToolPrefix)
	if cfg.Harness == nil { // an adapter names the conversation of tool calls only, not of resource reads
		s.addResources(mcpServer)
	}
	defer s.calls.Wait() // so that their acknowledgements are sent
	defer s.outcomes.end()
	session, err := mcpServer.Connect(ctx, s.outcomes, nil)
	if err != nil {
		return err
	}
	// Closing the session would wait for its calls to end. Closing the connection cancels them.
	defer context.AfterFunc(ctx, func() { _ = s.outcomes.Close() })()
	return session.Wait()
}

// instructions name the tools, since some clients hide them until the model searches.
func (s *server) instructions() string {
	var names []string
	for _, t := range s.tools() {
		names = append(names, s.ToolPrefix+t.name)
	}
	return "Prefer these tools to your own shell, its background mode and its monitors for a command that may take over 30 s, " +
		"a server or watcher, a program that asks for input, many jobs at once, or work for another coding agent: " +
		"jobs have no time limit, outlive this process, and report their failures. " +
		"Use your shell for quick commands. Start a job in the background, then go on working. Do not poll or sleep: each result reaches you once. " +
		s.howResultsArrive() + " The tools are " + strings.Join(names, ", ") + "."
}

// howResultsArrive tells the model how a background job's result will come.
func (s *server) howResultsArrive() string {
	if s.Harness != nil {
		return "It comes as a message, even after you have ended your turn."
	}
	return "It comes in a later reply of these tools; with nothing else to do, call " + s.ToolPrefix + "job_wait."
}
