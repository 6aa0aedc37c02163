// Package mcp serves jobcar's operations as Model Context Protocol tools.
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
	// Harness is the one whose adapter delivers results. Without, they ride on replies.
	Harness  *harness.Harness
	MaxChars int
	// MaxWait is how long a call may wait. The client must be patient for a little longer.
	// Zero means what suits the harness.
	MaxWait time.Duration
}

type server struct {
	Config
	fresh     string // the session of calls that name no conversation
	outcomes  *outcomes
	toolNames *strings.Replacer // for the commands that an error advises
	calls     sync.WaitGroup
	roots     rootsRecord
	sandboxes sync.Map // by job id: the sandbox that this server started it in
}

const habits = "Runs shell commands as durable jobs. Start anything that may take over 30 s in the background, " +
	"then go on working. Do not poll or sleep: each result reaches you once, by itself."

// Serve answers one client, until it leaves or ctx ends.
func Serve(ctx context.Context, transport sdk.Transport, cfg Config) error {
	cfg.MaxWait = cmp.Or(cfg.MaxWait, usualMaxWait(cfg.Harness))
	s := &server{Config: cfg, fresh: "mcp-" + codec.RandomToken(), outcomes: newOutcomes(transport)}
	protocol := sdk.NewServer(&sdk.Implementation{Name: "jobcar", Version: version.Release}, &sdk.ServerOptions{
		Instructions: s.instructions(),
		Capabilities: &sdk.ServerCapabilities{Experimental: harness.Capabilities()},
	})
	protocol.AddReceivingMiddleware(s.hideFromOtherHarnesses)
	var names []string
	for _, t := range s.tools() {
		protocol.AddTool(t.describe(cfg.ToolPrefix), s.handler(t))
		names = append(names, "`jobcar "+t.command(), "`"+cfg.ToolPrefix+t.name)
	}
	s.toolNames = strings.NewReplacer(names...)
	if cfg.Harness == nil { // an adapter can name the conversation of a tool call only
		s.addResources(protocol)
	}
	defer s.calls.Wait() // for acknowledgements
	defer s.outcomes.end()
	session, err := protocol.Connect(ctx, s.outcomes, nil)
	if err != nil {
		return err
	}
	// Closing the session would wait for calls to end. This cancels them.
	defer context.AfterFunc(ctx, func() { _ = s.outcomes.Close() })()
	return session.Wait()
}

// instructions name the tools, since some clients hide them until the model searches.
func (s *server) instructions() string {
	var names []string
	for _, t := range s.tools() {
		names = append(names, s.ToolPrefix+t.name)
	}
	return habits + " " + s.arrival() + " The tools are " + strings.Join(names, ", ") + "."
}

// arrival tells the model how a background job's result will come.
func (s *server) arrival() string {
	if s.Harness != nil {
		return "It comes as a message, even after you have ended your turn."
	}
	return "It comes as `notice` in a later reply of these tools; with nothing else to do, call " + s.ToolPrefix + "job_wait."
}
