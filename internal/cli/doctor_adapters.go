package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/jobcar/jobcar/internal/harness"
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
	for _, h := range harness.All {
		var warnings []harness.Warning
		for _, flag := range []string{"", " --user"} {
			scope, err := scopeOf(flag != "")
			if err != nil || !h.Adapter(scope).Present() {
				continue
			}
			program, err := h.Adapter(scope).Check()
			// In the user's home directory, the two scopes share files.
			if other, _ := scopeOf(!scope.User); err != nil && other.Dir == scope.Dir {
				if _, err := h.Adapter(other).Check(); err == nil {
					continue
				}
			}
			all = append(all, check{name: h.Name, fix: "run `jobcar install " + h.Name + flag + "`", run: func(context.Context) (string, error) {
				return fmt.Sprintf("the %s's adapter is whole, and runs %s", scope, program), err
			}})
			// Where there are two adapters, the user's serves whether or not the project is trusted.
			warnings = adapterWarnings(context.Background(), h, scope.User)
		}
		all = append(all, warningChecks(h, warnings)...)
	}
	return all
}
