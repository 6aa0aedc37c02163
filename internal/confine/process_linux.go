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

// self has no restrictions if /proc cannot be read, and so trusts no peer that has any.
var self = sync.OnceValue(func() process {
	p, _ := examine("self")
	return p
})

func examine(pid string) (process, error) {
	p := process{pid: pid, parent: "0", links: map[string]string{}}
	for _, ns := range namespaces {
		p.links[ns.link], _ = os.Readlink(p.path(ns.link)) // then its fingerprint is used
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
		case "Seccomp": // all that there is before Linux 5.9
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

// calledAs returns the name in its command line. Codex is its own sandbox program, under another name.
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

// isolatedFrom is confinedBeyond without no_new_privs, which alone is no sandbox.
func (p process) isolatedFrom(other process) string {
	if p.pidNamespaces > other.pidNamespaces {
		return "has a pid namespace of its own"
	}
	for _, ns := range namespaces {
		if self().links[ns.link] == "" && !ns.exists() {
			continue
		}
		// Where two differ, the one that process 1 is in is the outer.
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
	// fingerprint is the same for the members of one namespace, and "" if unknown.
	// Any user may read it, whereas the link needs the right to trace the process.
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
