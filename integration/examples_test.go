package integration

import (
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

// tooling runs a developer's tool, which needs the real environment and its caches.
func tooling(t *testing.T, dir string, env []string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", args, err, out)
	}
	return string(out)
}

// TestExampleHub gives it three packages. A step of .ci/run gives it all but this one.
func TestExampleHub(t *testing.T) {
	w := newWorld(t)
	out := tooling(t, "..", []string{"JOBCAR_HOME=" + w.home}, "go", "run", "./docs/examples/testhub", "./epoch", "./subjects", "./cmd/jobcar")
	contains(t, out, "asks: go vet completed", "the hub said -count=1")
	var passed []int
	for _, match := range regexp.MustCompile(`(?m)^ *(\d+) passed +0 failed`).FindAllStringSubmatch(out, -1) {
		n, _ := strconv.Atoi(match[1])
		passed = append(passed, n)
	}
	if len(passed) != 4 || passed[3] < 5 || passed[3] != passed[0]+passed[1]+passed[2] {
		t.Fatalf("the sums are %v in:\n%s", passed, out)
	}
	equal(t, w.as("testhub").dead("--all"), map[string]codec.Reason{})
}
