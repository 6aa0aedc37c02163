package cli

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/internal/codex"
)

// codexSandboxCommand runs a job's shell in Codex's sandbox.
func codexSandboxCommand() *cobra.Command {
	return shellWrapper(codex.ConfineCommand, 2, func(args []string) (int, error) {
		var plan codex.Confinement
		if err := json.Unmarshal([]byte(args[0]), &plan); err != nil {
			return 0, err
		}
		return plan.Run(args[1:])
	})
}

// codexSandboxedCommand is what codexSandboxCommand runs inside the sandbox.
func codexSandboxedCommand() *cobra.Command {
	return shellWrapper(codex.ConfinedCommand, 1, codex.RunConfined)
}

// codexAccessCommand runs in Codex's sandbox, and says which of the files on stdin are out of reach.
func codexAccessCommand() *cobra.Command {
	return shellWrapper(codex.AccessCommand, 0, func([]string) (int, error) {
		var access codex.Access
		if err := json.NewDecoder(os.Stdin).Decode(&access); err != nil {
			return 0, err
		}
		return 0, printJSON(access.Try())
	})
}

// shellWrapper returns a hidden command that stands between a keeper and a job's shell.
func shellWrapper(name string, minArgs int, run func(args []string) (status int, err error)) *cobra.Command {
	return &cobra.Command{
		Use: name, Hidden: true, DisableFlagParsing: true, Args: cobra.MinimumNArgs(minArgs),
		PersistentPreRun: func(*cobra.Command, []string) {}, // it acts as no session
		RunE: func(_ *cobra.Command, args []string) error {
			status, err := run(args)
			if err != nil {
				fmt.Fprintln(os.Stderr, "jobcar: cannot run the job in Codex's sandbox:", err)
				status = 126
			}
			return exitStatus(status)
		},
	}
}
