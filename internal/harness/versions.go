package harness

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// testedVersions names a harness's program, and the oldest and newest versions of it
// that the adapter has been run with.
type testedVersions struct{ program, oldest, newest string }

// versionWarnings asks the harness on PATH for its version.
func (h *Harness) versionWarnings(ctx context.Context) []Warning {
	known := h.tested
	if _, err := exec.LookPath(known.program); err != nil {
		return []Warning{{Problem: known.program + " is not on PATH, so its version was not checked", Fix: "put it on PATH"}}
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, known.program, "--version")
	cmd.WaitDelay = time.Second
	out, _ := cmd.Output() // a failure prints no version
	version := regexp.MustCompile(`\d+\.\d+\.\d+`).FindString(string(out))

	switch {
	case version == "":
		return []Warning{{Problem: fmt.Sprintf("`%s --version` gave no version", known.program), Fix: "check that it starts"}}
	case compareVersions(version, known.oldest) < 0:
		return []Warning{{
			Problem: fmt.Sprintf("%s %s is older than %s, the oldest that the adapter was run with", h, version, known.oldest),
			Fix:     "upgrade " + h.Name,
		}}
	case compareVersions(version, known.newest) > 0:
		return []Warning{{
			Problem: fmt.Sprintf("%s %s is newer than %s, the newest that the adapter was run with", h, version, known.newest),
			Fix:     "if jobs misbehave, upgrade jobcar and install the adapter again",
		}}
	}
	return nil
}

func compareVersions(a, b string) int {
	return slices.CompareFunc(strings.Split(a, "."), strings.Split(b, "."), func(a, b string) int {
		first, _ := strconv.Atoi(a) // both are digits
		second, _ := strconv.Atoi(b)
		return first - second
	})
}
