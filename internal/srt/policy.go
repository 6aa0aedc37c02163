package srt

import (
	"path/filepath"
	"slices"
	"strings"
)

// Policy is what a job may do. Every path is absolute, and no pattern.
type Policy struct {
	AllowWrite []string `json:"allow_write"`
	DenyWrite  []string `json:"deny_write"`
	DenyRead   []string `json:"deny_read"`
	// AllowRead are exceptions to DenyRead.
	AllowRead []string `json:"allow_read"`
	// AbsentFiles and AbsentDirs are those of DenyWrite that do not exist.
	AbsentFiles []string `json:"absent_files"`
	AbsentDirs  []string `json:"absent_dirs"`
	Network     Network  `json:"network"`
	// WeakerNested is for containers that do not let bubblewrap mount /proc.
	WeakerNested bool `json:"weaker_nested"`
	// Home is jobcar's state directory.
	Home string `json:"home"`
	// Program is srt, and Path the PATH that it runs with.
	Program string `json:"program"`
	Path    string `json:"path"`
}

// Network lists the hosts that a job may reach. Unix sockets are always closed to
// it, since jobcar's own would start a job outside.
type Network struct {
	Allowed []string `json:"allowedDomains"`
	Denied  []string `json:"deniedDomains"`
}

// canWrite reports whether a sandboxed command could create or change a file.
func (p Policy) canWrite(path string) bool {
	return within(path, p.AllowWrite) && !within(path, p.DenyWrite)
}

// CanRead reports whether a job could be sent a file. It gets nothing of jobcar's home.
func (p Policy) CanRead(path string) bool {
	// Of a denial and an exception, the one that is nearer to the file counts.
	nearest := func(dirs []string) (length int) {
		for _, dir := range dirs {
			if contains(dir, path) {
				length = max(length, len(dir))
			}
		}
		return length
	}
	return !contains(p.Home, path) && (nearest(p.DenyRead) == 0 || nearest(p.AllowRead) > nearest(p.DenyRead))
}

// settings returns the policy as srt reads it, for a job whose own files are in the directories own.
func (p Policy) settings(own []string) map[string]any {
	hidden := filepath.Join(p.Home, "broker") // with its secret, a process can start jobs
	if p.canWrite(p.Home) {
		// Denying writes would cover those too. Hiding does not.
		hidden = p.Home
	}
	return map[string]any{
		"network":                   p.Network,
		"enableWeakerNestedSandbox": p.WeakerNested,
		"filesystem": map[string]any{
			"allowWrite": literals(p.AllowWrite, own...),
			"denyWrite":  literals(p.DenyWrite),
			"denyRead":   literals(p.DenyRead, hidden),
			"allowRead":  literals(p.AllowRead),
		},
	}
}

// literals marks paths so that srt takes a * or [ in them as it is.
func literals(paths []string, more ...string) []map[string]any {
	entries := []map[string]any{}
	for _, path := range slices.Concat(paths, more) {
		entries = append(entries, map[string]any{"path": path, "literal": true})
	}
	return entries
}

// contains reports whether path is dir, or lies under it.
func contains(dir, path string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

func within(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return contains(dir, path) })
}
