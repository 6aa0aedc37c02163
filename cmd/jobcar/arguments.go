package main

import (
	"os"
	"strings"
	"unsafe"
)

// hideCommands blanks what follows start or run in the command line that other
// processes see. A job's `pgrep -f` would otherwise match the caller that waits
// for the job. os.Args keeps its values.
func hideCommands() {
	hiding := false
	for i, argument := range os.Args {
		if hiding {
			os.Args[i] = strings.Clone(argument)
			// Go's strings here are the very memory that the system shows.
			clear(unsafe.Slice(unsafe.StringData(argument), len(argument)))
		}
		hiding = hiding || i > 0 && (argument == "start" || argument == "run")
	}
}
