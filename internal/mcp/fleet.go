package mcp

import (
	"context"
	"os"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jobcar/jobcar/internal/agent"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/settings"
)

// surroundings is what jobs can use here. It decides which parameters are advertised.
type surroundings struct {
	// hasFleet says that a job could run elsewhere.
	hasFleet bool
	// agents are the coding agents of this machine.
	agents []string
	// hasOutsideBus says that there may be other machines, whose agents are not known here.
	hasOutsideBus bool
}

// advertiseSurroundings adds to the list of tools the parameters for other runners and for agents.
// It looks only when the list is asked for, since some harnesses start a server for each call.
func (s *server) advertiseSurroundings(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
		result, err := next(ctx, method, request)
		if listed, ok := result.(*sdk.ListToolsResult); ok && err == nil {
			around := s.lookAround()
			listed.Tools = nil
			for _, t := range s.tools() {
				listed.Tools = append(listed.Tools, t.describe(s.ToolPrefix, around))
			}
			slices.SortFunc(listed.Tools, func(a, b *sdk.Tool) int { return strings.Compare(a.Name, b.Name) })
		}
		return result, err
	}
}

// lookAround reads this server's settings, and those of its home's sessions.
func (s *server) lookAround() (around surroundings) {
	around.add(s.Client.Settings, true)
	h := home.Home(s.Client.Home)
	for _, dir := range h.Sessions() {
		if remembered, err := settings.Load(dir); err == nil {
			around.add(remembered, s.Client.Session != "" && dir == h.Session(s.Client.Session))
		}
	}
	slices.Sort(around.agents)
	around.agents = slices.Compact(around.agents)
	return around
}

// add counts one session. Its agents count if it is the server's own, or runs jobs for others.
func (around *surroundings) add(given settings.Given, isOwn bool) {
	resolved, err := given.Resolve()
	if err != nil {
		return
	}
	servesOthers := len(resolved.Pool) > 0 || len(resolved.Allow) > 0
	around.hasOutsideBus = around.hasOutsideBus || !resolved.Embedded()
	around.hasFleet = around.hasFleet || servesOthers || !resolved.Embedded()
	if isOwn || servesOthers {
		around.agents = append(around.agents, agent.Available(resolved.Agent, os.Getenv("PATH"))...)
	}
}

// needs reports whether a parameter is of any use here.
func (around surroundings) needs(param string) bool {
	switch param {
	case "on", "pool":
		return around.hasFleet
	case "agent", "prompt", "permit", "resume":
		return len(around.agents) > 0 || around.hasOutsideBus
	}
	return true
}

// agentChoices returns the values of the parameter agent, or nil if they are not all known
// or would not fit the budget for definitions.
func (around surroundings) agentChoices() []string {
	const maxBytes = 80
	if around.hasOutsideBus || len(strings.Join(around.agents, `","`)) > maxBytes {
		return nil
	}
	return around.agents
}
