package proc

import (
	"cmp"
	"net/netip"
	"slices"
)

// Listeners returns the TCP addresses on which the processes listen, sorted by
// port. For the same port, IPv4 comes first.
func Listeners(processes []ID) []netip.AddrPort {
	if len(processes) == 0 {
		return nil
	}
	pids := make([]int, len(processes))
	for i, p := range processes {
		pids[i] = p.PID
	}
	found := listeners(pids)
	slices.SortFunc(found, func(a, b netip.AddrPort) int { return cmp.Or(cmp.Compare(a.Port(), b.Port()), a.Compare(b)) })
	return found
}
