package integration

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

// listening is a command that runs Perl code, which can call listener to get a port.
func listening(code string) string {
	return `perl -MPOSIX -MIO::Socket::INET -e '$| = 1; sub listener { push @all, IO::Socket::INET->new(LocalAddr => "127.0.0.1", Listen => 1); $all[-1]->sockport } ` + code + `'`
}

func TestDaemonThatForksIsSupervised(t *testing.T) {
	w := newWorld(t)
	const detach = `fork and exit; setsid; open STDOUT, ">server"; print $$; close STDOUT; close STDERR; `
	for _, code := range []string{detach + "listener; sleep 600", "listener; sleep 1; " + detach + "sleep 600"} {
		d := w.ready(w.daemon("rm -f server; "+listening(code), "--restart", "on-failure"))
		server := w.notedProcess("server")
		eventually(t, "the server is the daemon's process", func() bool { return codec.OrZero(w.get(d.ID).PID) == server.PID })
		equal(t, []any{w.get(d.ID).Status, server.Alive()}, []any{codec.Running, true})
		server.Signal(syscall.SIGKILL)
		contains(t, *w.hears(d.ID, codec.DaemonRestarting, codec.DaemonReady)[0].Detail, "background")
		server = w.notedProcess("server")
		w.ok("daemon", "stop", d.ID)
		equal(t, server.Alive(), false)
	}
}

func TestDaemonURLReachesTheApp(t *testing.T) {
	w := newWorld(t)
	const twoPorts = `($low, $high) = sort { $a <=> $b } (listener, listener); `
	for _, c := range []struct{ code, url string }{
		{`printf "Debugger listening on ws://127.0.0.1:%d/0f2c\n", listener; sleep 1; printf "app %d\n", listener`, "http://127.0.0.1:%d"},
		{twoPorts + `print "Local: \e[36mhttp://localhost:\e[1m$high\e[22m/shop/\e[0m\napp $high\n"`, "http://127.0.0.1:%d/shop/"},
		{twoPorts + `print "metrics at http://localhost:$low/metrics\napp $high\n"`, "http://127.0.0.1:%d"},
		{twoPorts + `sleep 1; print "Serving on https://localhost:$high.\napp $high\n"`, "https://localhost:%d"},
	} {
		d := w.daemon(listening(c.code + "; sleep 600"))
		line := w.ok("logs", d.ID, "--follow", "--grep", "^app", "--head", "1")
		port, err := strconv.Atoi(strings.Fields(line)[1])
		check(t, err)
		want := fmt.Sprintf(c.url, port)
		for told := codec.OrZero(d.DaemonURL); told != want; {
			told = w.hears(d.ID, codec.DaemonReady)[0].DaemonURL
		}
		equal(t, *w.get(d.ID).DaemonURL, want)
	}
}
