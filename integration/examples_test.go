//go:build slow

package integration

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

func TestExampleHub(t *testing.T) {
	checkExampleHub(newWorld(t), "go", "run", "./docs/examples/testhub")
}

// checkExampleHub has the hub that the command starts test three small packages.
func checkExampleHub(w *world, command ...string) {
	t := w.t
	t.Helper()
	out := tooling(t, "..", []string{"JOBCAR_HOME=" + w.home}, append(command, "./epoch", "./subjects", "./cmd/jobcar")...)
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

func TestEveryCommandHasAnExample(t *testing.T) {
	w := newWorld(t)
	var visit func(path ...string)
	visit = func(path ...string) {
		contains(t, w.ok(append(path, "--help")...), "Examples:\n  ")
		for line := range strings.Lines(w.ok(append(append([]string{"__complete"}, path...), "")...)) {
			if name, _, isCommand := strings.Cut(line, "\t"); isCommand && name != "help" && name != "completion" {
				visit(append(path[:len(path):len(path)], name)...)
			}
		}
	}
	visit()
}
