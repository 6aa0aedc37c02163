package cli

import (
	"context"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/harness"
	"github.com/jobcar/jobcar/internal/harness/hook"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/sidecar/client"
)

// notOfAShell lists the commands that never act as the conversation whose shell
// they run in. They concern no session, or are told of the conversation in another way.
var notOfAShell = []string{"mcp", "hook", "install", "uninstall", "version", "decode", "help", "completion"}

// commandPath returns the words that name cmd, such as "daemon list".
func commandPath(cmd *cobra.Command) string {
	return strings.TrimPrefix(cmd.CommandPath(), cmd.Root().Name()+" ")
}

// chooseSession returns the session to act as, or "" for JOBCAR_SESSION or the default.
func (a *app) chooseSession(cmd *cobra.Command) (session string, err error) {
	first, _, _ := strings.Cut(commandPath(cmd), " ")
	if a.session != "" || os.Getenv(home.SessionVariable) != "" || cmd.Hidden || slices.Contains(notOfAShell, first) {
		return a.session, nil
	}
	a.shell, err = harness.CallingShell()
	if a.shell == nil {
		return "", err
	}
	return a.shell.Session(a.shell.Harness, ""), nil
}

// enterConversation puts the command in the epoch that its conversation's hooks and tools use.
func (a *app) enterConversation(ctx context.Context, c *client.Client) error {
	if a.shell == nil {
		return nil
	}
	_, err := a.shell.Enter(ctx, c)
	if codec.PermissionDenied.Is(err) {
		return nil // it is in a sandbox, and will be refused whatever needs an epoch
	}
	if err != nil || a.command != "inbox" && !strings.HasPrefix(a.command, "hub ") {
		return err
	}
	handed, err := hook.AckRecorded(ctx, a.shell, string(a.target.Home), c)
	if inbox, ok := a.params.(*inboxFlags); ok && handed != "" {
		// Nothing else is offered until the hook after this command has acknowledged it.
		inbox.Seen = handed
		inbox.WaitMS = 0
	}
	return err
}
