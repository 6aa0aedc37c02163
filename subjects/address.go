package subjects

import "strings"

// Address returns the address of the session name, as served by the sidecar of host.
//
// A session with a sidecar of its own is its own host, and its address is its name. A
// job's session is served by the job's runner, and its address is NAME@HOST. Subjects
// carry both names. Permissions are granted by host, because credentials cannot name
// a job that does not exist yet.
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
