package proc

import (
	"context"
	"net/netip"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

// listeners runs the system's lsof, because the calls that it uses would need cgo.
func listeners(pids []int) (found []netip.AddrPort) {
	list := make([]string, len(pids))
	for i, pid := range pids {
		list[i] = strconv.Itoa(pid)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	// lsof exits with an error when it finds nothing. It prints one field on each
	// line: "t" and the IP version, or "n" and the address.
	fields, _ := exec.CommandContext(ctx, "/usr/sbin/lsof", "-nP", "-a", "-iTCP", "-sTCP:LISTEN", "-Ftn", "-p", strings.Join(list, ",")).Output()
	var wildcard string
	for field := range strings.FieldsSeq(string(fields)) {
		switch {
		case field == "tIPv4":
			wildcard = "0.0.0.0"
		case field == "tIPv6":
			wildcard = "[::]"
		case field[0] == 'n':
			if address, err := netip.ParseAddrPort(strings.Replace(field[1:], "*", wildcard, 1)); err == nil {
				found = append(found, address)
			}
		}
	}
	return found
}
