package cli

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"

	"github.com/jobcar/jobcar/internal/harness"
	"github.com/jobcar/jobcar/internal/harness/install"
)

// warningChecks has a check for each warning. It fails if the warning blocks the adapter.
func warningChecks(h *harness.Harness, warnings []harness.Warning) (all []check) {
	for _, w := range warnings {
		all = append(all, check{name: h.Name, fix: w.Fix, run: func(context.Context) (string, error) {
			if w.Blocks {
				return "", errors.New(w.Problem)
			}
			return fmt.Sprintf("warning: %s; %s", w.Problem, w.Fix), nil
		}})
	}
	return all
}

// adapterChecks checks each adapter of this directory and of the user.
func adapterChecks() (all []check) {
	var scopes []install.Scope
	for _, find := range []func() (install.Scope, error){projectScope, localScope, userScope} {
		if scope, err := find(); err == nil {
			scopes = append(scopes, scope)
		}
	}
	for _, h := range harness.All {
		var warnings []harness.Warning
		for _, scope := range scopes {
			if !h.Installed(scope) {
				continue
			}
			program, err := h.Adapter(scope).Check()
			// In the user's home directory, the user's scope shares files with the others.
			if err != nil && slices.ContainsFunc(scopes, func(other install.Scope) bool {
				_, err := h.Adapter(other).Check()
				return err == nil && other.User != scope.User && other.Dir == scope.Dir
			}) {
				continue
			}
			all = append(all, adapterCheck(h, scope, program, err))
			// Where there are several adapters, the user's serves whether or not the project is trusted.
			warnings = adapterWarnings(context.Background(), h, scope)
		}
		all = append(all, warningChecks(h, warnings)...)
	}
	return all
}

func adapterCheck(h *harness.Harness, scope install.Scope, program string, problem error) check {
	whose := "project's"
	command := "jobcar install " + h.Name
	switch {
	case scope.User:
		whose = "user's"
		command += " --user"
	case scope.Local:
		whose = "local"
		command += " --local"
	}
	fix := "run `" + command + "`"
	if errors.Is(problem, exec.ErrNotFound) {
		fix = "put jobcar on PATH"
	}
	return check{name: h.Name, fix: fix, run: func(context.Context) (string, error) {
		return fmt.Sprintf("the %s adapter is whole, and runs %s", whose, program), problem
	}}
}
