package proc

import (
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// listeners looks up the processes' open sockets in the kernel's TCP tables, by
// inode. It parses those itself, because procfs has deprecated its parser.
func listeners(pids []int) (found []netip.AddrPort) {
	open := map[string]bool{}
	for _, pid := range pids {
		process, err := procfs.NewProc(pid)
		if err != nil {
			continue // it has gone
		}
		targets, _ := process.FileDescriptorTargets() // it may have gone since
		for _, target := range targets {
			if inode, ok := strings.CutPrefix(target, "socket:["); ok {
				open[strings.TrimSuffix(inode, "]")] = true
			}
		}
	}
	if len(open) == 0 {
		return nil
	}
	for _, path := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		rows, _ := os.ReadFile(path) // there may be no IPv6
		for row := range strings.Lines(string(rows)) {
			const local, state, inode = 1, 3, 9 // columns
			const listening = "0A"
			if fields := strings.Fields(row); len(fields) > inode && fields[state] == listening && open[fields[inode]] {
				if address, ok := parseSocket(fields[local]); ok {
					found = append(found, address)
				}
			}
		}
	}
	return found
}

// parseSocket reads ADDRESS:PORT in hex. The address is printed as 32-bit words
// of the machine's own byte order.
func parseSocket(text string) (netip.AddrPort, bool) {
	host, portText, _ := strings.Cut(text, ":")
	raw, _ := hex.DecodeString(host)
	port, err := strconv.ParseUint(portText, 16, 16)
	if err != nil || len(raw)%4 != 0 {
		return netip.AddrPort{}, false
	}
	for word := range slices.Chunk(raw, 4) {
		binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
	}
	address, ok := netip.AddrFromSlice(raw)
	return netip.AddrPortFrom(address.Unmap(), uint16(port)), ok
}
