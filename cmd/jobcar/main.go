// Command jobcar runs background jobs for agent sessions, and delivers each
// result to its owner once.
package main

import (
	"os"

	"github.com/jobcar/jobcar/internal/cli"
)

func main() {
	hideCommands()
	os.Exit(cli.Run(os.Args[1:]))
}
