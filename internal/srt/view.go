package srt

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/jobcar/jobcar/internal/toolcall"
)

// View is what a process in a sandbox sees.
type View struct {
	Mounts []Mount  `json:"mounts"`
	Env    []string `json:"env"`
}

// Mount is a mount point, and the file that shows there.
type Mount struct {
	Path     string `json:"path"`
	Writable bool   `json:"writable"`
	Dir      bool   `json:"dir"`
	File     fileID `json:"file"`
}

// fileID is the same for a file inside a sandbox and outside.
type fileID struct {
	Device uint64 `json:"device"`
	Inode  uint64 `json:"inode"`
}

func identify(info fs.FileInfo) fileID {
	stat := info.Sys().(*syscall.Stat_t)
	return fileID{Device: uint64(stat.Dev), Inode: stat.Ino} //nolint:unconvert // Dev has 32 bits on macOS
}

// Policy returns what allows no more than the sandbox that was seen, and keeps
// jobcar's home out of reach. It must be called outside that sandbox.
func (v View) Policy(home string) Policy {
	p := Policy{Home: toolcall.RealPath(home)}
	var readOnly []string
	var absent []Mount
	for _, mount := range v.Mounts {
		outside, err := os.Stat(mount.Path)
		exists := err == nil
		switch {
		case !exists && mount.Writable: // it was made only to hold a placeholder
		case !exists || isPlaceholder(mount.Path) && isDotted(mount.Path):
			absent = append(absent, mount)
		case identify(outside) != mount.File: // something else was mounted to hide it
			p.DenyRead = append(p.DenyRead, mount.Path)
		case mount.Writable:
			p.AllowWrite = append(p.AllowWrite, mount.Path)
		default:
			readOnly = append(readOnly, mount.Path)
		}
	}
	for _, path := range readOnly {
		p.addReadOnly(path)
	}
	for _, mount := range absent {
		p.addAbsent(mount)
	}
	return p
}

// isDotted reports whether a path is like those of the settings that are always
// protected. Any other empty file may be the user's own.
func isDotted(path string) bool { return strings.Contains(path, "/.") }

func (p *Policy) addReadOnly(path string) {
	if within(path, p.DenyRead) {
		p.AllowRead = append(p.AllowRead, path)
	}
	// A denial would also cover what is writable further down, as it would for /.
	if within(path, p.AllowWrite) || !p.hasWritableUnder(path) {
		p.DenyWrite = append(p.DenyWrite, path)
	}
}

func (p *Policy) hasWritableUnder(dir string) bool {
	return slices.ContainsFunc(p.AllowWrite, func(path string) bool { return path != dir && contains(dir, path) })
}

// addAbsent keeps a path from being created.
func (p *Policy) addAbsent(mount Mount) {
	if !p.canWrite(mount.Path) {
		return
	}
	// Claude Code must be able to save its settings while a job runs, and would
	// undo a placeholder by doing so. The whole directory needs none.
	if dir := filepath.Dir(mount.Path); filepath.Base(dir) == ".claude" && !p.hasWritableUnder(dir) {
		mount = Mount{Path: dir, Dir: true}
	}
	p.DenyWrite = append(p.DenyWrite, mount.Path)
	if mount.Dir {
		p.AbsentDirs = append(p.AbsentDirs, mount.Path)
	} else {
		p.AbsentFiles = append(p.AbsentFiles, mount.Path)
	}
}

// environment returns this process's variables, less those that the sandbox
// withholds or masks.
func (v View) environment() []string {
	var env []string
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		// srt needs these outside, and replaces all but PATH inside.
		needed := name == "PATH" || name == "TMPDIR" || strings.HasSuffix(strings.ToUpper(name), "_PROXY")
		if needed || slices.Contains(v.Env, entry) {
			env = append(env, entry)
		}
	}
	for _, entry := range v.Env {
		if dir, found := strings.CutPrefix(entry, "TMPDIR="); found {
			env = append(env, "CLAUDE_CODE_TMPDIR="+dir) // which srt gives the job as TMPDIR
		}
	}
	return env
}
