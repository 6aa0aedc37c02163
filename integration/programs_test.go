package integration

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// runTool runs a developer's tool, such as go or git, with the real environment and its caches.
func runTool(dir string, args ...string) (string, error) {
	return runToolWith(dir, nil, args...)
}

func runToolWith(dir string, env []string, args ...string) (string, error) {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%q: %w\n%s", args, err, out)
	}
	return string(out), nil
}

// tooling is runTool for a test, which fails if the tool does.
func tooling(t *testing.T, dir string, env []string, args ...string) string {
	t.Helper()
	out, err := runToolWith(dir, env, args...)
	check(t, err)
	return out
}

// cachedProgram returns the path of a program in the user's cache, and calls build if it is not there.
// The version must change whenever the program would.
func cachedProgram(version, name string, build func(path string) error) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(cache, "jobcar-test-tools", version, name)
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return path, err
	}
	return path, build(path)
}

// buildNATSServer builds the stock server at the version in go.mod. The jobcar binary
// has the same packages, so this downloads nothing and compiles almost nothing.
var buildNATSServer = sync.OnceValues(func() (string, error) {
	path := filepath.Join(binDir, "stock", "nats-server")
	_, err := runTool(".", "go", "build", "-ldflags=-w", "-o", path, "github.com/nats-io/nats-server/v2")
	return path, err
})

func natsServer(t *testing.T) string {
	t.Helper()
	path, err := buildNATSServer()
	check(t, err)
	return path
}
