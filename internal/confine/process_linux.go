package confine

import (
	"bufio"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// process is what /proc tells of a process's confinement.
type process struct {
	pid, parent     string
	name            string
	noNewPrivileges bool
	seccompFilters  int
	pidNamespaces   int // how many it is nested in
	// links has the target of each link in ns/, or "" if it cannot be read.
	links map[string]string
}

// self returns this process. If /proc cannot be read it appears to have no
// restrictions, so every peer that has any is refused.
var self = sync.OnceValue(func() process {
	p, _ := examine("self")
	return p
})

func examine(pid string) (process, error) {
	p := process{pid: pid, parent: "0", links: map[string]string{}}
	for _, ns := range namespaces {
		p.links[ns.link], _ = os.Readlink(p.path(ns.link)) // if unreadable, its fingerprint is used
	}
	status, err := os.ReadFile(p.path("status"))
	for line := range strings.Lines(string(status)) {
		field, value, _ := strings.Cut(line, ":")
		value = strings.TrimSpace(value)
		switch field {
		case "Name":
			p.name = value
		case "PPid":
			p.parent = value
		case "NSpid":
			p.pidNamespaces = len(strings.Fields(value))
		case "NoNewPrivs":
			p.noNewPrivileges = value == "1"
		case "Seccomp": // Linux before 5.9 has no count of filters
			if value != "0" {
				p.seccompFilters = 1
			}
		case "Seccomp_filters":
			count, _ := strconv.Atoi(value)
			p.seccompFilters = max(p.seccompFilters, count)
		}
	}
	return p, err
}

func (p process) path(file string) string { return "/proc/" + p.pid + "/" + file }

// calledAs returns the program name in the process's command line. That can differ
// from its file's name: Codex runs itself as its sandbox program.
func (p process) calledAs() string {
	line, _ := os.ReadFile(p.path("cmdline"))
	first, _, _ := strings.Cut(string(line), "\x00")
	return filepath.Base(first)
}

// confinedBeyond says how p is more confined than other, or returns "".
func (p process) confinedBeyond(other process) string {
	if how := p.isolatedFrom(other); how != "" {
		return how
	}
	if p.noNewPrivileges && !other.noNewPrivileges {
		return "runs with no_new_privs"
	}
	return ""
}

// isolatedFrom is like confinedBeyond but ignores no_new_privs, which is not a sandbox by itself.
func (p process) isolatedFrom(other process) string {
	if p.pidNamespaces > other.pidNamespaces {
		return "has a pid namespace of its own"
	}
	for _, ns := range namespaces {
		if self().links[ns.link] == "" && !ns.exists() {
			continue
		}
		// If p shares the namespace with process 1, it is other that is confined.
		if !ns.shared(p, other) && !ns.shared(p, process{pid: "1"}) {
			return "has a " + ns.title + " namespace of its own"
		}
	}
	if p.seccompFilters > other.seccompFilters {
		return "is under a seccomp filter"
	}
	return ""
}

// namespace is a kind of namespace.
type namespace struct {
	title, link string
	// fingerprint returns the same text for all members of one namespace, or "" if
	// unknown. Any user can read it, whereas the link needs the right to trace the process.
	fingerprint func(process) string
}

var namespaces = []namespace{
	{"network", "ns/net", networkInode},
	{"mount", "ns/mnt", firstMountID},
	{"user", "ns/user", userMap},
}

// exists reports whether the kernel has this kind of namespace.
func (ns namespace) exists() bool {
	_, err := os.Lstat("/proc/self/" + ns.link)
	return err == nil
}

// shared reports whether two processes are in the same namespace of this kind.
func (ns namespace) shared(a, b process) bool {
	if linkA, linkB := a.links[ns.link], b.links[ns.link]; linkA != "" && linkB != "" {
		return linkA == linkB
	}
	fingerprint := ns.fingerprint(a)
	return fingerprint != "" && fingerprint == ns.fingerprint(b)
}

// networkInode relies on each network namespace having its own /proc/net.
func networkInode(p process) string {
	var stat syscall.Stat_t
	if syscall.Stat(p.path("net/dev"), &stat) != nil {
		return ""
	}
	return strconv.FormatUint(stat.Ino, 10)
}

// firstMountID relies on a new mount namespace giving each mount a new id.
func firstMountID(p process) string {
	file, err := os.Open(p.path("mountinfo"))
	if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	id, _ := bufio.NewReader(file).ReadString(' ')
	return id
}

func userMap(p process) string {
	text, _ := os.ReadFile(p.path("uid_map"))
	return string(text)
}
