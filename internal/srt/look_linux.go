package srt

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Look reports the sandbox that this process runs in.
func Look() (View, error) {
	view := View{Env: os.Environ()}
	paths, err := mountPoints("/proc/self/mountinfo")
	for _, path := range paths {
		if within(path, []string{"/dev", "/proc", "/sys"}) { // srt has its own
			continue
		}
		// One that a later mount covers may be out of sight, or show that mount's mode.
		info, err := os.Stat(path)
		var filesystem unix.Statfs_t
		if err == nil && unix.Statfs(path, &filesystem) == nil {
			view.Mounts = append(view.Mounts, Mount{Path: path, Dir: info.IsDir(), File: identify(info), Writable: filesystem.Flags&unix.ST_RDONLY == 0})
		}
	}
	return view, err
}

var mountEscapes = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// mountPoints reads a process's mountinfo.
func mountPoints(file string) (paths []string, err error) {
	const mountPoint = 4
	table, err := os.ReadFile(file)
	for line := range strings.Lines(string(table)) {
		if fields := strings.Split(line, " "); len(fields) > mountPoint {
			paths = append(paths, mountEscapes.Replace(fields[mountPoint]))
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths), err
}

// mountedAnywhere returns the mount points of every process that can be seen.
func mountedAnywhere() map[string]bool {
	mounted := map[string]bool{}
	seen := map[string]bool{}
	processes, _ := filepath.Glob("/proc/[0-9]*") // the pattern is well formed
	for _, process := range processes {
		namespace, err := os.Readlink(process + "/ns/mnt")
		if err == nil && seen[namespace] {
			continue
		}
		paths, _ := mountPoints(process + "/mountinfo") // it may have ended
		seen[namespace] = len(paths) > 0
		for _, path := range paths {
			mounted[path] = true
		}
	}
	return mounted
}
