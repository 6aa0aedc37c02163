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
	"github.com/jobcar/jobcar/internal/settings"
)

type installFlags struct {
	harnessRef
	User   bool `json:"user" help:"use your own settings, for every project, and not this directory's"`
	DryRun bool `json:"dry_run" help:"say which files would change, and change none"`
}

type installation struct {
	Harness harness.Harness `json:"harness"`
	Scope   string          `json:"scope"`
	DryRun  bool            `json:"dry_run"`
	Files   harness.Plan    `json:"files"`
	Next    string          `json:"next,omitempty"`
}

func scopeOf(user bool) (s harness.Scope, err error) {
	if s.User = user; user {
		s.Dir, err = os.UserHomeDir()
	} else {
		s.Dir, err = os.Getwd()
	}
	return s, err
}

func (a *app) installCommand() *cobra.Command {
	var cmd *cobra.Command
	cmd = command(a, "install", "Give a coding agent jobs that report back by themselves",
		"jobcar install claude\njobcar install pi --user --dry_run", func(_ context.Context, f *installFlags) error {
			self, err := a.ownCommand(cmd)
			if err != nil {
				return err
			}
			return a.change(f, f.harness.NextStep(), func(s harness.Scope) (harness.Plan, error) { return f.harness.Install(s, self) })
		})
	return ofHarness(cmd)
}

func (a *app) uninstall(_ context.Context, f *installFlags) error {
	return a.change(f, "", f.harness.Uninstall)
}

// ownCommand says how an adapter runs this program, with the global flags that it
// was given. A bare name suits settings that a team shares, and survives an upgrade.
func (a *app) ownCommand(cmd *cobra.Command) (harness.Command, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	if onPath, err := exec.LookPath("jobcar"); err == nil && sameFile(onPath, program) {
		program = "jobcar"
	} else if !strings.Contains(filepath.Base(program), "jobcar") {
		return nil, codec.InvalidArgument.Errorf("this program's name must hold \"jobcar\", by which uninstall knows its hooks")
	}
	c := harness.Command{program}
	if a.home != "" {
		c = append(c, "--home="+string(a.target.Home))
	}
	if a.session != "" {
		c = append(c, "--session="+a.session)
	}
	for _, p := range settings.All() {
		if flag := cmd.Flag(p.Name); flag != nil && flag.Changed {
			c = append(c, "--"+p.Name+"="+strings.Join(a.target.Given[p.Name], ","))
		}
	}
	return c, nil
}

func sameFile(a, b string) bool {
	first, _ := os.Stat(a) // a missing one is the same as none
	second, _ := os.Stat(b)
	return os.SameFile(first, second)
}

func (a *app) change(f *installFlags, next string, plan func(harness.Scope) (harness.Plan, error)) error {
	scope, err := scopeOf(f.User)
	if err != nil {
		return err
	}
	done := installation{Harness: f.harness, Scope: scope.String(), DryRun: f.DryRun, Next: next}
	if done.Files, err = plan(scope); err == nil && !f.DryRun {
		err = done.Files.Apply(scope)
	}
	if err != nil {
		return err
	}
	if f.DryRun || !slices.ContainsFunc(done.Files, harness.Change.Changes) {
		done.Next = ""
	}
	return show(a, &done, installationText)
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
	return table(rows) + done.Next
}

// adapterExaminations checks each adapter of this directory and of the user.
func adapterExaminations() (all []examination) {
	for _, name := range harness.Names() {
		for _, flag := range []string{"", " --user"} {
			h := harness.Harness(name)
			scope, err := scopeOf(flag != "")
			if err != nil || !h.Present(scope) {
				continue
			}
			program, err := h.Check(scope)
			// In the user's home directory, the two scopes share files.
			if other, _ := scopeOf(!scope.User); err != nil && other.Dir == scope.Dir {
				if _, err := h.Check(other); err == nil {
					continue
				}
			}
			all = append(all, examination{name: name, fix: "run `jobcar install " + name + flag + "`", run: func(context.Context) (string, error) {
				return fmt.Sprintf("the %s's adapter is whole, and runs %s", scope, program), err
			}})
		}
	}
	return all
}
