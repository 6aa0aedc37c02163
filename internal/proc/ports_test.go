package proc

import (
	"net"
	"net/netip"
	"os"
	"slices"
	"testing"
)

func TestListeners(t *testing.T) {
	var want []netip.AddrPort
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = listener.Close() }()
		want = append(want, netip.MustParseAddrPort(listener.Addr().String()))
		conn, err := net.Dial("tcp", listener.Addr().String()) // whose own port does not count
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = conn.Close() }()
	}
	if want[0].Port() > want[1].Port() {
		slices.Reverse(want)
	}
	if got := Listeners([]ID{Identify(os.Getpid())}); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if got := Listeners([]ID{{}}); got != nil {
		t.Errorf("a job without processes listens on %v", got)
	}
}
