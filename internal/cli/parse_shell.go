package cli

import (
	"encoding/json"
	"os"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/shellparse"
)

// parseShellCommand serves the opencode plugin, which has no shell parser of its own.
func parseShellCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "parse-shell",
		Short:  `List the commands in the {"script": …} on stdin`,
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			var request struct{ Script string }
			if err := json.NewDecoder(os.Stdin).Decode(&request); err != nil {
				return codec.InvalidArgument.Errorf(`stdin must be {"script": …}: %v`, err)
			}
			commands, err := shellparse.SimpleCommands(request.Script)
			if err != nil {
				return printJSON(map[string]string{"syntax_error": err.Error()})
			}
			return printJSON(map[string]any{"commands": commands})
		},
	}
}
