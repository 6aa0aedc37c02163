// Package cli is the jobcar command: a thin front on the operations in codec.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/confine"
	"github.com/jobcar/jobcar/internal/harness"
	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/version"
)

// app is one run of the command.
type app struct {
	args          []string
	session, home string
	jsonFlag      bool
	terminal      bool // stdout is one
	// evaluated marks output that a shell will run, where an error must not land.
	evaluated bool
	parsed    bool // the command line was understood
	target    local.Target
	command   string // such as "daemon list"
	params    any    // the command's flags
	// shell is the conversation that the command acts as, unless a session was named.
	shell *harness.Shell
}

// exitStatus ends the command with a status, and has nothing more to say.
type exitStatus int

func (s exitStatus) Error() string { return "exit status " + strconv.Itoa(int(s)) }

// Run runs the command line, and returns the exit status.
func Run(args []string) int {
	a := &app{args: args, terminal: term.IsTerminal(int(os.Stdout.Fd()))}
	a.jsonFlag, _ = strconv.ParseBool(os.Getenv(variable("json")))
	root := a.root()
	root.SetArgs(joinBooleans(root, args))
	err := root.ExecuteContext(context.Background())
	if status, ok := errors.AsType[exitStatus](err); ok || err == nil {
		return int(status)
	}
	failure := codec.AsError(confine.Explain(err))
	if !a.parsed && failure.Code == codec.Internal {
		failure.Code = codec.InvalidArgument
		a.jsonFlag = a.jsonFlag || slices.Contains(args, "--json")
	}
	asJSON := (a.jsonFlag || !a.terminal && !a.evaluated) && !stdoutIsClosed()
	if asJSON {
		_ = printJSON(codec.Failure{Error: failure}) // stdout may be what failed
	}
	if !asJSON || !a.terminal && term.IsTerminal(int(os.Stderr.Fd())) {
		fmt.Fprintln(os.Stderr, "jobcar:", strings.TrimSpace(screen.Render([]byte(failure.Message))))
	}
	return 1
}

func (a *app) root() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := group("jobcar", "Background jobs for agent sessions")
	root.Long = "jobcar runs jobs for a session, and delivers each result to that session once.\n" +
		"Output is JSON with --json, or when it does not go to a terminal."
	root.Example = "  jobcar run 'go vet ./...' 'go test ./...'\n" +
		"  jobcar start --background --command 'make test' --description 'run the tests'\n" +
		"  jobcar inbox --wait_ms 60000"
	root.Version = version.Release
	root.SilenceErrors = true
	root.SilenceUsage = true
	root.PersistentPreRunE = a.prepare
	root.SetGlobalNormalizationFunc(normalize)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		a.evaluated = cmd.Name() == "env"
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	flags := root.PersistentFlags()
	flags.StringVar(&a.session, "session", "", `the session to act as (default: the conversation of a coding agent's shell, else "default")`)
	flags.StringVar(&a.home, "home", "", "the state directory (default: jobcar in the user's)")
	flags.BoolVar(&a.jsonFlag, "json", a.jsonFlag, "print JSON, also on a terminal")
	addSettings(flags, true)

	for _, section := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Jobs:", a.jobCommands()},
		{"Daemons and input:", a.daemonCommands()},
		{"Delivery:", a.deliveryCommands()},
		{"Subagents:", a.hubCommands()},
		{"Coding agents:", a.agentCommands()},
		{"Watching:", a.watchCommands()},
		{"Sidecar and bus:", a.serviceCommands()},
	} {
		root.AddGroup(&cobra.Group{ID: section.title, Title: section.title})
		for _, cmd := range section.commands {
			cmd.GroupID = section.title
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(parseShellCommand())
	return root
}

// group returns a command that only holds others.
func group(name, summary string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: summary, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		hint := "see `" + cmd.CommandPath() + " --help`"
		if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
			hint = "did you mean " + strings.Join(near, " or ") + "?"
		}
		return codec.InvalidArgument.Errorf("unknown command %q; %s", args[0], hint)
	}
	for _, sub := range commands {
		cmd.AddCommand(sub)
		cmd.Example = cmp.Or(cmd.Example, sub.Example)
	}
	return cmd
}

// prepare works out which session the command is about.
func (a *app) prepare(cmd *cobra.Command, _ []string) (err error) {
	a.parsed = true
	a.evaluated = cmd.Name() == "env"
	for _, name := range []string{"session", "home"} {
		// An unset shell variable must not quietly mean somebody else's session.
		if flag := cmd.Flag(name); flag != nil && flag.Changed && flag.Value.String() == "" {
			return codec.InvalidArgument.Errorf("--%s must not be empty", name)
		}
	}
	a.command = commandPath(cmd)
	session, err := a.chooseSession(cmd)
	if err != nil {
		return err
	}
	if a.target, err = local.Locate(a.home, session); err != nil {
		return err
	}
	if a.target.Given, err = givenSettings(cmd.Flags()); err != nil {
		return err
	}
	_, err = a.target.Given.Resolve()
	return err
}

func (a *app) json() bool { return a.jsonFlag || !a.terminal }

// show prints a reply: as JSON, or laid out by human.
func show[R any](a *app, reply *R, human func(*R) string) error {
	if a.json() {
		return printJSON(reply)
	}
	return printText(human(reply))
}

func printJSON(v any) error {
	_, err := os.Stdout.Write(append(marshal.JSON.Encode(v), '\n'))
	return err
}

// printText prints whole lines, with nothing in them that a terminal would act on.
func printText(text string) error {
	if text == "" {
		return nil
	}
	_, err := fmt.Println(strings.TrimRight(screen.Render([]byte(text)), "\n"))
	return err
}
