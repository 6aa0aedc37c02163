package cli

import (
	"cmp"
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fleet"
	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/settings"
)

const joinVariable = "JOBCAR_JOIN"

// join makes the target the session that this home has under a runner secret, if one was given.
func (a *app) join(cmd *cobra.Command) error {
	value := cmp.Or(a.flags.join, os.Getenv(joinVariable))
	if value == "" || !actsAsConversation(cmd) || strings.HasPrefix(cmd.CommandPath(), "jobcar fleet") {
		return nil
	}
	if err := os.Unsetenv(joinVariable); err != nil { // so that no job inherits it
		return err
	}
	secret, err := fleet.ReadSecret(value)
	if err != nil {
		return err
	}
	given := a.target.Given
	if a.flags.namesSession() || given["creds"] != nil || given["context"] != nil {
		return codec.InvalidArgument.Errorf("join chooses the session and its credentials, so leave out session, creds and context, and their variables")
	}
	session, creds, err := secret.Join(cmd.Context(), a.target.Home)
	if err != nil {
		return err
	}
	if *a.target, err = local.Locate(a.flags.home, session); err != nil {
		return err
	}
	a.conn.shell = nil
	a.target.Given = given
	remembered, err := settings.Load(a.target.Dir())
	if err != nil {
		return err
	}
	given["creds"] = []string{creds}
	if given["server"] == nil {
		given["server"] = []string{secret.URL}
	}
	// Only these two commands make it run a pool's commands. A worker's session grants no shell.
	if (cmd.Name() == "up" || cmd.Name() == "serve") && given["pool"] == nil && remembered["pool"] == nil {
		given["pool"] = secret.Pools
	}
	return nil
}

// runnerSecret is the reply of `fleet secret`.
type runnerSecret struct {
	Name   string `json:"name"`
	Secret string `json:"secret"` // the file's path
	// Untold says why no running server was told of it.
	Untold string `json:"untold,omitempty"`
}

func (fc fleetCommands) issueSecret(ctx context.Context, grant *fleet.SecretGrant) error {
	f, err := fleet.Open(ctx, grant.Dir)
	if err != nil {
		return err
	}
	defer f.Close()
	s, err := fc.target.Given.Resolve()
	if err != nil {
		return err
	}
	made := &runnerSecret{Name: grant.Name}
	if made.Secret, err = f.IssueSecret(*grant, cmp.Or(s.Server, f.URL())); err != nil {
		return err
	}
	if err := fc.pushAccount(ctx, f); err != nil { // they may not have been started yet
		made.Untold = err.Error()
	}
	return show(fc.out, made, func(made *runnerSecret) string {
		text := "on each runner: jobcar --join " + made.Secret + " serve"
		if made.Untold != "" {
			text += "\nNo server was told of the secret (" + made.Untold + ").\nThat is fine if they have not been started yet, since they read it from accounts.conf. " +
				"If they are running, repeat this with --server and --tls_ca as needed."
		}
		return text
	})
}
