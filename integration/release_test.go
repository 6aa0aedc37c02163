//go:build slow

package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// releaseCommit is the last release. These tests read it from the repository's history,
// so they need a clone that is not shallow.
const releaseCommit = "e8f8606bb432aa037f34d43819660502b514f264"

// extractRelease writes the release's copy of the given paths, or of every file, into dir.
func extractRelease(dir string, paths ...string) error {
	archive := filepath.Join(dir, "release.tar")
	if _, err := runTool("..", append([]string{"git", "archive", "--output", archive, releaseCommit}, paths...)...); err != nil {
		return err
	}
	_, err := runTool(dir, "tar", "-xf", archive, "--no-same-owner")
	return err
}

// buildRelease returns the released binary, which it builds once and keeps in the user's cache.
var buildRelease = sync.OnceValues(func() (string, error) {
	return cachedProgram("jobcar-"+releaseCommit, "jobcar", func(path string) error {
		source := filepath.Join(binDir, "release")
		if err := os.Mkdir(source, 0o700); err != nil {
			return err
		}
		if err := extractRelease(source); err != nil {
			return err
		}
		_, err := runTool(source, "go", "build", "-buildvcs=false", "-o", path, "./cmd/jobcar")
		return err
	})
})

// released returns the same home and session, as a user of the released binary sees them.
func (w *world) released() *world {
	w.t.Helper()
	program, err := buildRelease()
	check(w.t, err)
	old := w.with("PATH=" + filepath.Dir(program) + ":" + os.Getenv("PATH"))
	old.program = program
	return old
}

// TestReleasedExamplesStillWork builds the release's Go examples, unchanged, as another module
// that depends on the current code, and runs them. testdata/release adds their TestMain,
// and a use of each name that the release's docs show.
func TestReleasedExamplesStillWork(t *testing.T) {
	w := newWorld(t)
	module := w.path("module")
	check(t, os.CopyFS(filepath.Join(module, "sidecar"), os.DirFS("testdata/release")))
	check(t, extractRelease(module, "docs/examples/testhub", "sidecar/example_test.go", "sidecar/function_test.go"))

	root, err := filepath.Abs("..")
	check(t, err)
	for _, name := range []string{"go.mod", "go.sum"} {
		w.write("module/"+name, []byte(readFile(t, filepath.Join(root, name))))
	}
	jobcar := strings.TrimSpace(tooling(t, root, nil, "go", "list", "-m"))
	tooling(t, module, nil, "go", "mod", "edit", "-module", "example.com/user",
		"-require", jobcar+"@v0.0.0", "-replace", fmt.Sprintf("%s=%s", jobcar, root))

	home := []string{"JOBCAR_HOME=" + w.home}
	out := tooling(t, module, home, "go", "test", "-count=1", "-v", "./sidecar")
	contains(t, out, "PASS: Example ", "PASS: ExampleSidecar_Detach", "PASS: ExampleSidecar_Go", "PASS: TestFunctionIsLostWithItsProcess")

	tooling(t, module, nil, "go", "build", "-o", w.path("testhub"), "./docs/examples/testhub")
	checkExampleHub(anotherWorld(t), w.path("testhub"))
}
