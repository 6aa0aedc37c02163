package integration

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

func TestDaemonURLReachesTheApp(t *testing.T) {
	w := newWorld(t)
	// The script runs after the daemon has opened two ports, $low and $high.
	twoPorts := func(script string) string { return "listen 'low high' sh -c '" + script + "; sleep 600'" }
	const debuggerFirst = `listen debug sh -c 'echo "Debugger listening on ws://127.0.0.1:$debug/0f2c"; sleep 1; listen app sh -c "echo app \$app; sleep 600"'`
	for _, c := range []struct{ command, url string }{
		{debuggerFirst, "http://127.0.0.1:%d"},
		{twoPorts(`printf "Local: \033[36mhttp://localhost:\033[1m$high\033[22m/shop/\033[0m\napp $high\n"`), "http://127.0.0.1:%d/shop/"},
		{twoPorts(`printf "metrics at http://localhost:$low/metrics\napp $high\n"`), "http://127.0.0.1:%d"},
		{twoPorts(`sleep 1; printf "Serving on https://localhost:$high.\napp $high\n"`), "https://localhost:%d"},
	} {
		d := w.daemon(c.command)
		line := w.ok("logs", d.ID, "--follow", "--grep", "^app", "--head", "1")
		port, err := strconv.Atoi(strings.Fields(line)[1])
		check(t, err)
		want := fmt.Sprintf(c.url, port)
		for told := codec.OrZero(d.DaemonURL); told != want; {
			told = w.receivesNotices(d.ID, codec.DaemonReady)[0].DaemonURL
		}
		equal(t, *w.get(d.ID).DaemonURL, want)
	}
}
