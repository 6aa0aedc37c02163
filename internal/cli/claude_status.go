package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/internal/harness"
	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/overview"
	"github.com/jobcar/jobcar/internal/screen"
)

type claudeStatusFlags struct {
	Conversation string `json:"conversation" required:"true" help:"Claude Code's id for it"`
}

// claudeStatusCommand returns the hidden command whose output jobcar's mod shows under
// Claude Code's prompt. It starts no service.
func (a agentCommands) claudeStatusCommand() *cobra.Command {
	cmd := command("claude-status", "Print one line about a conversation's running jobs", "jobcar hook claude-status abc", a.claudeStatus)
	cmd.Hidden = true
	return cmd
}

func (a agentCommands) claudeStatus(ctx context.Context, f *claudeStatusFlags) error {
	a.out.reserved = true
	options := a.agentOptions()
	session := harness.Conversation{ID: f.Conversation}.Session(harness.Claude, options.Session)
	target, err := local.Locate(options.Home, session)
	if err != nil {
		return err
	}
	var found overview.Found
	found.Search(ctx, overview.Query{Owner: session}, target.Dir())
	return printText(statusLine(found.Entries()))
}

// statusLine names the first few entries that have not ended. It is empty if there are none.
func statusLine(entries []overview.Entry) string {
	const (
		maxNamed = 3
		maxChars = 40
	)
	var names []string
	for _, e := range entries {
		if e.Waiting() {
			continue
		}
		name := screen.Head(screen.Line(e.Description), maxChars)
		if url := e.View().DaemonURL; url != nil {
			name += " at " + screen.Line(*url)
		}
		names = append(names, name)
	}
	count := len(names)
	if count == 0 {
		return ""
	}
	if count > maxNamed {
		names = append(names[:maxNamed], "…")
	}
	return fmt.Sprintf("%d running: %s", count, strings.Join(names, "; "))
}
