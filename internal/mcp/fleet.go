package mcp

import (
	"context"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/settings"
)

// advertiseFleet adds fleetParams to the list of tools, where there are other runners.
// It looks only when the list is asked for, since some harnesses start a server for each call.
func (s *server) advertiseFleet(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
		result, err := next(ctx, method, request)
		if listed, ok := result.(*sdk.ListToolsResult); ok && err == nil && s.hasFleet() {
			listed.Tools = nil
			for _, t := range s.tools() {
				listed.Tools = append(listed.Tools, t.describe(s.ToolPrefix, true))
			}
			slices.SortFunc(listed.Tools, func(a, b *sdk.Tool) int { return strings.Compare(a.Name, b.Name) })
		}
		return result, err
	}
}

// hasFleet reports whether a job could run elsewhere: this server or a session of its
// home is on an outside bus, or a session there runs jobs for others.
func (s *server) hasFleet() bool {
	if joinsFleet(s.Client.Settings) {
		return true
	}
	return slices.ContainsFunc(home.Home(s.Client.Home).Sessions(), func(dir home.Session) bool {
		remembered, err := settings.Load(dir)
		return err == nil && joinsFleet(remembered)
	})
}

func joinsFleet(given settings.Given) bool {
	resolved, err := given.Resolve()
	return err == nil && (!resolved.Embedded() || len(resolved.Pool) > 0 || len(resolved.Allow) > 0)
}
