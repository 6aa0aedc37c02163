package harness

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/jobcar/jobcar/internal/harness/install"
	"github.com/jobcar/jobcar/internal/marshal"
)

// Warning is a reason why a harness may not work, although its adapter is installed
// correctly.
type Warning struct {
	Problem string `json:"problem"`
	Fix     string `json:"fix"`
	// Blocks means that the harness will not load the adapter, or cannot run jobs with it.
	Blocks bool `json:"blocks"`
}

func blocker(problem, fix string) Warning { return Warning{Problem: problem, Fix: fix, Blocks: true} }

// Warnings checks the harness's version and settings. Scope is where the adapter is
// installed, user is the user's scope, and project is where the harness will be started.
func (h *Harness) Warnings(ctx context.Context, scope, user, project install.Scope) []Warning {
	return append(h.warnings(scope, user, project), h.versionWarnings(ctx)...)
}

// readSettings returns the zero value for a file that is missing or broken. The harness reports a broken one.
func readSettings[T any](path string, unmarshal func([]byte, any) error) (settings T) {
	if file, err := os.ReadFile(path); err == nil {
		_ = unmarshal(marshal.DecodeText(file), &settings) // a value of the wrong type leaves the others good
	}
	return settings
}

// realPath resolves symbolic links, as harnesses do for their lists of trusted
// directories.
func realPath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

// ancestry returns a directory and those above it, nearest first.
func ancestry(dir string) []string {
	dirs := []string{realPath(dir)}
	for last := dirs[0]; filepath.Dir(last) != last; last = filepath.Dir(last) {
		dirs = append(dirs, filepath.Dir(last))
	}
	return dirs
}

// repositoryAncestry is ancestry up to the root of a Git repository. Outside one, it is the directory alone.
func repositoryAncestry(dir string) []string {
	dirs := ancestry(dir)
	root := slices.IndexFunc(dirs, func(dir string) bool {
		_, err := os.Stat(filepath.Join(dir, ".git"))
		return err == nil
	})
	return dirs[:max(root, 0)+1]
}
