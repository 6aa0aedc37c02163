package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/top"
)

func topCommand(target *local.Target) *cobra.Command {
	return command("top", "Watch sessions, jobs, daemons, pending results and dead letters",
		"jobcar top\njobcar --server nats://hub:4222 --creds operator.creds top", func(ctx context.Context, _ *codec.None) error {
			if target.Hosted() {
				return codec.PermissionDenied.Errorf("top shows other sessions, which a job's own may not see; name a session with --session to mean it")
			}
			return top.Run(ctx, *target)
		})
}
