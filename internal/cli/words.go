package cli

import (
	"cmp"
	"os"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/protocol"
)

// addCommandWords takes the words that follow "--" on the command line. They are
// one command, as for env or timeout, and more arguments if there already is one.
func addCommandWords(params any, words []string) error {
	if len(words) == 0 {
		return nil
	}
	switch p := params.(type) {
	case *startFlags:
		return setCommand(&p.Command, &p.Args, words)
	case *codec.DaemonStartParams:
		return setCommand(&p.Command, &p.Args, words)
	case *runFlags:
		command, err := commandOf(words)
		p.Commands = append(p.Commands, command)
		return err
	}
	return nil
}

func setCommand(command *string, args *[]string, words []string) (err error) {
	if *command == "" {
		*command, err = commandOf(words)
	} else {
		*args = append(*args, words...)
	}
	return err
}

// commandOf makes a shell command of the words after "--". A single word is left for
// the shell to interpret. Several are a program and its arguments, and are quoted.
func commandOf(words []string) (string, error) {
	if len(words) == 1 {
		return words[0], nil
	}
	program := words[0]
	if _, err := os.Stat(program); err != nil && strings.ContainsAny(program, " \t\n") {
		return "", codec.InvalidArgument.Errorf("the words after -- are one program and its arguments, and there is no program %.64q; "+
			"give a shell command without --", program)
	}
	return shellescape.QuoteCommand(words), nil
}

// hasDerivedDefault reports whether a required parameter may be left out on the command line.
func hasDerivedDefault(p protocol.Param) bool { return p.Name == "description" }

// deriveDescription describes a job or daemon by its command, if the user has not described it.
func deriveDescription(params any) {
	switch p := params.(type) {
	case *startFlags:
		p.Description = descriptionOr(p.Description, cmp.Or(p.Command, p.Prompt), p.Args)
	case *codec.DaemonStartParams:
		p.Description = descriptionOr(p.Description, p.Command, p.Args)
	}
}

func descriptionOr(given, command string, args []string) string {
	if strings.TrimSpace(given) != "" {
		return given
	}
	return job.Describe(command, args)
}
