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

// tested has each harness's program, and the oldest and newest versions that this adapter was run with.
var tested = map[Harness]struct{ program, oldest, newest string }{
	Pi:       {"pi", "1.11.0", "1.11.0"},
	OhMyPi:   {"omp", "18.2.3", "18.2.3"},
	Claude:   {"claude", "2.1.358", "2.1.358"},
	Codex:    {"codex", "0.177.4", "0.177.4"},
	Opencode: {"opencode", "1.19.5", "1.19.5"},
}

var versionPattern = regexp.MustCompile(`\d+\.\d+\.\d+`)

// versionWarnings asks the harness on PATH for its version.
func (h Harness) versionWarnings(ctx context.Context) []Warning {
	known := tested[h]
	if _, err := exec.LookPath(known.program); err != nil {
		return []Warning{{Problem: known.program + " is not on PATH, so its version was not checked", Fix: "put it on PATH"}}
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, known.program, "--version")
	cmd.WaitDelay = time.Second
	out, _ := cmd.Output() // a failure prints no version
	version := versionPattern.FindString(string(out))

	switch {
	case version == "":
		return []Warning{{Problem: fmt.Sprintf("`%s --version` gave no version", known.program), Fix: "check that it starts"}}
	case compareVersions(version, known.oldest) < 0:
		return []Warning{{
			Problem: fmt.Sprintf("%s %s is older than %s, the oldest that the adapter was run with", h, version, known.oldest),
			Fix:     "upgrade " + string(h),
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
