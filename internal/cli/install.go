package cli

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/harness"
	"github.com/jobcar/jobcar/internal/harness/install"
	"github.com/jobcar/jobcar/internal/settings"
)

type installFlags struct {
	harnessRef
	User   bool `json:"user" help:"use your own settings, for every project, and not this directory's"`
	DryRun bool `json:"dry_run" help:"say which files would change, and change none"`
}

type installation struct {
	Harness string       `json:"harness"`
	Scope   string       `json:"scope"`
	DryRun  bool         `json:"dry_run"`
	Files   install.Plan `json:"files"`
	Next    string       `json:"next,omitempty"`
	// Warnings say why the harness may not work with the adapter.
	Warnings []harness.Warning `json:"warnings,omitempty"`
}

func scopeOf(user bool) (s install.Scope, err error) {
	s.User = user
	if user {
		s.Dir, err = os.UserHomeDir()
	} else {
		s.Dir, err = os.Getwd()
	}
	return s, err
}

func (a agentCommands) installCommand() *cobra.Command {
	var cmd *cobra.Command
	cmd = command("install", "Give a coding agent jobs that report back by themselves",
		"jobcar install claude\njobcar install pi --user --dry_run", func(ctx context.Context, f *installFlags) error {
			self, err := a.ownCommand(cmd)
			if err != nil {
				return err
			}
			done, err := applyPlan(f, func(adapter install.Adapter) (install.Plan, error) { return adapter.Install(self) })
			if err != nil {
				return err
			}
			if !f.DryRun && slices.ContainsFunc(done.Files, install.Change.Changes) {
				done.Next = f.harness.NextStep
			}
			done.Warnings = adapterWarnings(ctx, f.harness, f.User)
			return show(a.out, done, installationText)
		})
	return ofHarness(cmd)
}

func (a agentCommands) uninstall(_ context.Context, f *installFlags) error {
	done, err := applyPlan(f, install.Adapter.Uninstall)
	if err != nil {
		return err
	}
	return show(a.out, done, installationText)
}

// ownCommand returns how an adapter is to run this program, with the global flags that
// it was given. It uses the bare name if PATH leads here, since that suits settings
// which a team shares, and survives an upgrade.
func (a agentCommands) ownCommand(cmd *cobra.Command) (install.Command, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	if onPath, err := exec.LookPath("jobcar"); err == nil && sameFile(onPath, program) {
		program = "jobcar"
	} else if !strings.Contains(filepath.Base(program), "jobcar") {
		return nil, codec.InvalidArgument.Errorf("this program's name must hold \"jobcar\", by which uninstall knows its hooks")
	}
	c := install.Command{program}
	if a.flags.home != "" {
		c = append(c, "--home="+string(a.target.Home))
	}
	if a.flags.session != "" {
		c = append(c, "--session="+a.flags.session)
	}
	for _, p := range settings.All() {
		if flag := cmd.Flag(p.Name); flag != nil && flag.Changed {
			c = append(c, "--"+p.Name+"="+strings.Join(a.target.Given[p.Name], ","))
		}
	}
	return c, nil
}

func sameFile(a, b string) bool {
	first, _ := os.Stat(a) // SameFile is false for a nil
	second, _ := os.Stat(b)
	return os.SameFile(first, second)
}

// applyPlan makes a plan, and carries it out unless this is a dry run.
func applyPlan(f *installFlags, plan func(install.Adapter) (install.Plan, error)) (*installation, error) {
	scope, err := scopeOf(f.User)
	if err != nil {
		return nil, err
	}
	files, err := plan(f.harness.Adapter(scope))
	if err == nil && !f.DryRun {
		err = files.Apply(scope)
	}
	return &installation{Harness: f.harness.Name, Scope: scope.String(), DryRun: f.DryRun, Files: files}, err
}

func installationText(done *installation) string {
	var rows [][]any
	for _, file := range done.Files {
		switch {
		case !file.Changes():
			rows = append(rows, []any{"unchanged", file.Path})
		case done.DryRun:
			rows = append(rows, []any{"would " + file.Action, file.Path})
		default:
			rows = append(rows, []any{file.Action + "d", file.Path})
		}
	}
	var b strings.Builder
	b.WriteString(table(rows))
	for _, w := range done.Warnings {
		fmt.Fprintf(&b, "warning: %s\n  to fix: %s\n", w.Problem, w.Fix)
	}
	return b.String() + done.Next
}

// adapterWarnings returns the warnings for a harness that is started in the current
// directory.
func adapterWarnings(ctx context.Context, h *harness.Harness, forUser bool) []harness.Warning {
	user, _ := scopeOf(true) // without a directory, there are no settings to find
	project, _ := scopeOf(false)
	if forUser {
		return h.Warnings(ctx, user, user, project)
	}
	return h.Warnings(ctx, project, user, project)
}
