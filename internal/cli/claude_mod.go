package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/internal/claudecode"
	"github.com/jobcar/jobcar/internal/srt"
)

// claudeModCommand returns the hidden commands that jobcar's mod in Claude Code runs,
// and the one that puts a job in Claude Code's sandbox. None needs a home or a session.
func claudeModCommand() *cobra.Command {
	step := func(name, summary string, run func(*cobra.Command, []string) error) *cobra.Command {
		return &cobra.Command{Use: name, Short: summary, RunE: func(cmd *cobra.Command, args []string) error {
			err := run(cmd, args)
			if _, isStatus := errors.AsType[exitStatus](err); err == nil || isStatus {
				return err
			}
			fmt.Fprintln(os.Stderr, "jobcar:", err) // stdout is the mod's, or the job's
			return exitStatus(1)
		}}
	}
	relay := step("relay", "Join the mod to the MCP server for one tool call", relayToMod)
	relay.Args = cobra.ExactArgs(1)
	confine := step("confine", "Run a job under a policy", confineJob)
	confine.DisableFlagParsing = true
	cmd := group(claudecode.Command, "Serve jobcar's mod in Claude Code", relay, confine,
		step("has-rules", "Say whether the settings on stdin, or Claude Code's flags, have rules for Bash", printHasRules),
		step("limits", "Name the limits in the settings on stdin, or in Claude Code's flags, on reading, editing and running", printLimits),
		step("handed", "List the commands that the script on stdin hands to jobcar", printHanded),
		step("probe", "Report the sandbox that this runs in", printSandbox))
	cmd.Hidden = true
	cmd.PersistentPreRun = func(*cobra.Command, []string) {}
	return cmd
}

func relayToMod(cmd *cobra.Command, args []string) error {
	ctx, release := untilSignalled(cmd.Context())
	defer release()
	return claudecode.Relay(ctx, args[0], os.Stdin, os.Stdout)
}

func confineJob(_ *cobra.Command, args []string) error {
	status, err := srt.Run(args)
	if err != nil {
		return fmt.Errorf("the sandbox could not be set up, so nothing ran: %w", err)
	}
	return exitStatus(status)
}

func printHasRules(*cobra.Command, []string) error {
	var settings claudecode.Settings
	if err := json.NewDecoder(os.Stdin).Decode(&settings); err != nil {
		return err
	}
	return printJSON(claudecode.HasRules(settings))
}

func printLimits(*cobra.Command, []string) error {
	var settings claudecode.Settings
	if err := json.NewDecoder(os.Stdin).Decode(&settings); err != nil {
		return err
	}
	return printJSON(claudecode.LimitsOf(settings))
}

func printHanded(*cobra.Command, []string) error {
	var script string
	if err := json.NewDecoder(os.Stdin).Decode(&script); err != nil {
		return err
	}
	return printJSON(claudecode.HandedToJobcar(script))
}

func printSandbox(*cobra.Command, []string) error {
	view, err := srt.Look()
	if err != nil {
		return err
	}
	return printJSON(view)
}
