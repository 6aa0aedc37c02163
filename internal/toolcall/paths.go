package toolcall

import (
	"fmt"
	"path/filepath"
)

// AddReads adds files that the call would read.
func (c *Call) AddReads(paths ...string) { c.Reads = append(c.Reads, withRealPaths(paths)...) }

// AddWrites adds files that the call would create, change or remove.
func (c *Call) AddWrites(paths ...string) { c.Writes = append(c.Writes, withRealPaths(paths)...) }

// withRealPaths adds where the paths lead, since a rule may name either.
func withRealPaths(paths []string) []string {
	all := make([]string, 0, len(paths))
	for _, path := range paths {
		all = append(all, path)
		if target := RealPath(path); target != path {
			all = append(all, target)
		}
	}
	return all
}

// RealPath follows the links in as much of an absolute path as exists.
func RealPath(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(RealPath(parent), filepath.Base(path))
	}
	return path
}

// NameSome quotes the first of some paths, and counts the rest.
func NameSome(paths []string) string {
	const maxNamed = 10
	if len(paths) <= maxNamed {
		return fmt.Sprintf("%q", paths)
	}
	return fmt.Sprintf("%q and %d more", paths[:maxNamed], len(paths)-maxNamed)
}
