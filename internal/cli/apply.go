package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/sidecar/client"
)

func (j jobCommands) applyCommand() *cobra.Command {
	return command("apply", "Merge the patch of a --worktree job into this working tree; a conflict changes nothing", "jobcar apply "+exampleID, j.apply)
}

func (j jobCommands) apply(ctx context.Context, p *codec.JobRef) error {
	return j.conn.withClient(ctx, access{readOnly: true}, func(c *client.Client) error {
		reply, err := c.Apply(ctx, p.JobID, ".")
		if err != nil {
			return err
		}
		return show(j.out, reply, applyText)
	})
}

func applyText(r *codec.ApplyReply) string {
	if len(r.Files) == 0 {
		return "nothing to change: the patch of " + r.JobID + " is in the tree already"
	}
	var text strings.Builder
	text.WriteString("applied the patch of " + r.JobID + " to")
	for _, name := range r.Files {
		text.WriteString("\n    " + screen.Line(name))
	}
	return text.String()
}
