package cli

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/harness"
	"github.com/jobcar/jobcar/internal/harness/install"
)

type installFlags struct {
	harnessRef
	User   bool `json:"user" help:"use your own settings, for every project, and not this directory's"`
	Local  bool `json:"local" help:"write only files that are not committed: for you alone, in this project"`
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

	scope install.Scope
}

func userScope() (install.Scope, error) {
	dir, err := os.UserHomeDir()
	return install.Scope{User: true, Dir: dir}, err
}

func projectScope() (install.Scope, error) {
	dir, err := os.Getwd()
	return install.Scope{Dir: dir}, err
}

func localScope() (install.Scope, error) {
	dir, err := os.Getwd()
	if err != nil {
		return install.Scope{}, err
	}
	return install.LocalScope(dir)
}

func (f *installFlags) scope() (install.Scope, error) {
	switch {
	case f.User && f.Local:
		return install.Scope{}, codec.InvalidArgument.Errorf("give --user or --local, not both")
	case f.User:
		return userScope()
	case f.Local:
		return localScope()
	}
	return projectScope()
}

func (a agentCommands) installCommand() *cobra.Command {
	var cmd *cobra.Command
	cmd = command("install", "Give a coding agent jobs that report back by themselves",
		"jobcar install claude\njobcar install codex --local\njobcar install pi --user --dry_run", func(ctx context.Context, f *installFlags) error {
			self, link, err := a.ownCommand(cmd)
			if err != nil {
				return err
			}
			var warnings []harness.Warning
			if !f.User && !f.Local {
				self, warnings = sharedCommand(f.harness, self)
			}
			done, err := applyPlan(f, func(scope install.Scope) (install.Plan, error) {
				files, err := f.harness.Adapter(scope).Install(self)
				return append(files, link...), err
			})
			if err != nil {
				return err
			}
			if !f.DryRun && slices.ContainsFunc(done.Files, install.Change.Changes) {
				done.Next = f.harness.NextStep
			}
			done.Warnings = append(warnings, adapterWarnings(ctx, f.harness, done.scope)...)
			return show(a.out, done, installationText)
		})
	return ofHarness(cmd)
}

func (a agentCommands) uninstall(_ context.Context, f *installFlags) error {
	done, err := applyPlan(f, f.harness.Uninstall)
	if err != nil {
		return err
	}
	return show(a.out, done, installationText)
}

// applyPlan makes a plan, and carries it out unless this is a dry run.
func applyPlan(f *installFlags, plan func(install.Scope) (install.Plan, error)) (*installation, error) {
	scope, err := f.scope()
	if err != nil {
		return nil, err
	}
	files, err := plan(scope)
	if err == nil && !f.DryRun {
		err = files.Apply(scope)
	}
	return &installation{Harness: f.harness.Name, Scope: scope.String(), DryRun: f.DryRun, Files: files, scope: scope}, err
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
func adapterWarnings(ctx context.Context, h *harness.Harness, scope install.Scope) []harness.Warning {
	user, _ := userScope() // without a directory, there are no settings to find
	project, _ := projectScope()
	return h.Warnings(ctx, scope, user, project)
}
