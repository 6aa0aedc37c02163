//go:build netns

package integration

// These tests change the network and the mounts, so they run in namespaces of
// their own, and only there. With a pid namespace too, the test shares its network
// with process 1, so sidecars do not take it for a caller in a sandbox.
//
//	unshare -rmnpf --mount-proc go test -tags netns -run Netns ./integration -chaos.jobs 600 -chaos.kills 6

import (
	"fmt"
	"log"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
)

var (
	bridgeOnce sync.Once
	hostCount  atomic.Int32
)

// host is a network namespace on one bridge with all the others.
type host struct {
	t             *testing.T
	name, address string
}

func newHost(t *testing.T) host {
	t.Helper()
	bridgeOnce.Do(func() {
		if links, _ := net.Interfaces(); slices.ContainsFunc(links, func(link net.Interface) bool { return link.Flags&net.FlagUp != 0 }) {
			log.Fatal("this is not a new network namespace; run the test under `unshare -rmnpf --mount-proc`")
		}
		check(t, syscall.Mount("tmpfs", "/run", "tmpfs", 0, ""))
		tooling(t, ".", nil, "sh", "-ec", "ip link set lo up; ip link add bridge0 type bridge; ip address add 10.77.0.254/24 dev bridge0; ip link set bridge0 up")
	})
	n := hostCount.Add(1)
	h := host{t, fmt.Sprint("host", n), fmt.Sprint("10.77.0.", n)}
	tooling(t, ".", nil, "sh", "-ec", `ip netns add $0; ip link add $0 type veth peer name eth0 netns $0; ip link set $0 master bridge0 up
		nsenter --net=/run/netns/$0 sh -ec "ip link set lo up; ip address add $1/24 dev eth0; ip link set eth0 up"`, h.name, h.address)
	return h
}

func (h host) within() []string { return []string{"nsenter", "--net=/run/netns/" + h.name} }

// drop silently drops the packets that match, both ways, until heal is called.
func (h host) drop(match string) (heal func()) {
	nft := func(script string) { tooling(h.t, ".", nil, append(h.within(), "nft", script)...) }
	nft(fmt.Sprintf(`table ip cut { chain in { type filter hook input priority 0; %s drop; }; chain out { type filter hook output priority 0; %[1]s drop; }; }`, match))
	return func() { nft("delete table ip cut") }
}
