// Package cli is the jobcar command: a thin front on the operations in codec.
//
// A command is built from a struct of parameters (command.go), whose tags give its
// flags and help (flags.go). It reaches the sidecar through a connector, and writes
// through a printer. Commands are grouped by what they are about, one type a group.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/confine"
	"github.com/jobcar/jobcar/internal/harness"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/version"
	"github.com/jobcar/jobcar/sidecar/client"
)

// deps is what commands work with. Target, and the connector's shell, are filled in
// once the command line has been parsed.
type deps struct {
	flags  *globalFlags
	target *local.Target // the session to act as
	conn   *connector
	out    *printer
}

// globalFlags are the flags that choose the target, as the user gave them.
type globalFlags struct {
	session string
	home    string
	join    string
}

// namesSession reports whether the user chose a session, by flag or by variable.
func (f *globalFlags) namesSession() bool {
	return f.session != "" || os.Getenv(home.SessionVariable) != ""
}

// app is one run of the command.
type app struct {
	deps
	parsed bool // the command line was understood
}

// exitStatus is an error that ends the command with that status, and prints nothing.
type exitStatus int

func (s exitStatus) Error() string { return "exit status " + strconv.Itoa(int(s)) }

// Run runs the command line, and returns the exit status.
func Run(args []string) int {
	a := newApp()
	root := a.root()
	root.SetArgs(joinBooleans(root, args))
	err := root.ExecuteContext(context.Background())
	if status, ok := errors.AsType[exitStatus](err); ok || err == nil {
		return int(status)
	}
	failure := codec.AsError(confine.Explain(err))
	if !a.parsed && failure.Code == codec.Internal {
		// The error is cobra's. It may have stopped parsing before it came to --json.
		failure.Code = codec.InvalidArgument
		a.out.forceJSON = a.out.forceJSON || slices.Contains(args, "--json")
	}
	a.out.printFailure(failure)
	return 1
}

func newApp() *app {
	target := &local.Target{}
	return &app{deps: deps{flags: &globalFlags{}, target: target, conn: &connector{target: target}, out: newPrinter()}}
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
		a.out.reserved = cmd.Name() == "env"
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	flags := root.PersistentFlags()
	flags.StringVar(&a.flags.session, "session", "", `the session to act as (default: the conversation of a coding agent's shell, else "default")`)
	flags.StringVar(&a.flags.home, "home", "", "the state directory (default: jobcar in the user's)")
	flags.StringVar(&a.flags.join, "join", "", "a runner secret, or its file, in place of --session, --server and --creds (also $"+joinVariable+")")
	flags.BoolVar(&a.out.forceJSON, "json", a.out.forceJSON, "print JSON, also on a terminal")
	addSettings(flags, true)

	for _, section := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Jobs:", jobCommands{a.deps}.all()},
		{"Groups:", []*cobra.Command{groupCommands(a.deps)}},
		{"Daemons and input:", daemonCommands(a.deps)},
		{"Delivery:", deliveryCommands(a.deps)},
		{"Subagents:", hubCommands(a.deps)},
		{"Pools and workers:", []*cobra.Command{poolCommands(a.deps), workCommands{a.deps}.group()}},
		{"Coding agents:", agentCommands{a.deps}.all(a.prepare)},
		{"Watching:", []*cobra.Command{psCommand(a.deps), topCommand(a.target)}},
		{"Sidecar and bus:", serviceCommands{a.deps}.all()},
	} {
		root.AddGroup(&cobra.Group{ID: section.title, Title: section.title})
		for _, cmd := range section.commands {
			cmd.GroupID = section.title
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(parseShellCommand())
	a.addJobCompletion(root)
	return root
}

// prepare runs before each command, and works out which session the command is about.
func (a *app) prepare(cmd *cobra.Command, args []string) (err error) {
	a.parsed = true
	a.out.reserved = cmd.Name() == "env"
	if err := refuseEmptyFlags(cmd); err != nil {
		return err
	}
	session := a.flags.session
	if !a.flags.namesSession() && actsAsConversation(cmd) {
		shell, err := harness.CallingShell()
		if err != nil {
			return err
		}
		if shell != nil {
			a.conn.shell = shell
			session = shell.Session(shell.Harness, "")
		}
	}
	if *a.target, err = local.Locate(a.flags.home, session); err != nil {
		return err
	}
	if a.target.Given, err = givenSettings(cmd.Flags()); err != nil {
		return err
	}
	if err := a.join(cmd); err != nil {
		return err
	}
	if _, err = a.target.Given.Resolve(); err != nil {
		return err
	}
	a.followJobID(cmd, args)
	return nil
}

// actsAsConversation reports whether a command that runs in a coding agent's shell acts
// as that conversation. The others concern no session, or learn theirs in another way.
func actsAsConversation(cmd *cobra.Command) bool {
	topLevel := cmd
	for topLevel.HasParent() && topLevel.Parent().HasParent() {
		topLevel = topLevel.Parent()
	}
	others := []string{"mcp", "hook", "install", "uninstall", "version", "decode", "schema", "help", "completion"}
	return !cmd.Hidden && !slices.Contains(others, topLevel.Name())
}

// addJobCompletion makes cmd and the commands below it complete the ids of jobs, if they take one.
func (a *app) addJobCompletion(cmd *cobra.Command) {
	if _, takesJob := cmd.Annotations[takesJobID]; takesJob {
		cmd.ValidArgsFunction = a.completeJobID
	}
	for _, sub := range cmd.Commands() {
		a.addJobCompletion(sub)
	}
}

func (a *app) completeJobID(cmd *cobra.Command, args []string, _ string) (jobs []cobra.Completion, _ cobra.ShellCompDirective) {
	if len(args) == 0 && a.prepare(cmd, nil) == nil {
		_ = a.conn.dial(cmd.Context(), access{noStart: true}, func(c *client.Client) error { // without a sidecar there is nothing to offer
			list, err := c.List(cmd.Context(), codec.ListParams{})
			for _, job := range codec.OrZero(list).Jobs {
				jobs = append(jobs, cobra.CompletionWithDesc(job.ID, screen.Line(job.Description)))
			}
			return err
		})
	}
	return jobs, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
}
