package proc

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
)

// Listeners returns the TCP addresses on which a job's own processes listen:
// the lowest port first, and of one port IPv4 first.
func Listeners(jobID string, root ID) []netip.AddrPort {
	members := slices.Collect(maps.Keys(newTree(jobID, root).survey()))
	if len(members) == 0 {
		return nil
	}
	found := listeners(members)
	slices.SortFunc(found, func(a, b netip.AddrPort) int { return cmp.Or(cmp.Compare(a.Port(), b.Port()), a.Compare(b)) })
	return found
}
