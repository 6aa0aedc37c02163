package overview

import (
	"os"
	"path/filepath"
	"strings"
)

// Project returns the root of the git repository that dir is in, or else dir itself.
// The path has no symbolic links.
func Project(dir string) string {
	dir = RealPath(dir)
	for root := dir; ; root = filepath.Dir(root) {
		if _, err := os.Lstat(filepath.Join(root, ".git")); err == nil {
			return root
		}
		if root == filepath.Dir(root) {
			return dir
		}
	}
}

// RealPath returns dir without symbolic links, or only cleaned if it no longer exists.
func RealPath(dir string) string {
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		return resolved
	}
	return filepath.Clean(dir)
}

// dirFilter tells which directories are under a root. Many jobs share a directory, so
// it looks each one up only once.
type dirFilter struct {
	root  string // empty keeps all
	known map[string]bool
}

func newDirFilter(root string) dirFilter { return dirFilter{root: root, known: map[string]bool{}} }

func (f dirFilter) keeps(dir string) bool {
	if f.root == "" {
		return true
	}
	under, known := f.known[dir]
	if !known {
		under = strings.HasPrefix(RealPath(dir)+"/", strings.TrimSuffix(f.root, "/")+"/")
		f.known[dir] = under
	}
	return under
}
