package subjects

import "strings"

// An address says where a session is on the bus. That of a session with a
// sidecar of its own is its name. A job's session is NAME@HOST, where HOST is
// the session whose sidecar serves it. Subjects carry both, and permissions go
// by the host, since nobody can be granted a job's id before it exists.

// Address returns the address of the session name, as served by host.
func Address(name, host string) string {
	if name == host {
		return name
	}
	return name + "@" + host
}

// Name returns the session's name in an address.
func Name(address string) string {
	name, _, _ := strings.Cut(address, "@")
	return name
}

// Host returns the session whose sidecar serves an address.
func Host(address string) string { return address[strings.IndexByte(address, '@')+1:] }
