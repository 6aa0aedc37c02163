package integration

import (
	"fmt"
	"os"
	"regexp"
	"testing"
)

func TestServicesTakeOnNothingOfTheirCaller(t *testing.T) {
	w := newWorld(t, "CLAUDE_CODE_SESSION_ID=first", "PRIVATE=first")
	check(t, w.command(t.Context(), "bash", "-ec", `umask 000; ulimit -S -n 200 -f 20000 -t 4321 -s 1234; trap '' HUP QUIT USR1 TSTP; jobcar up`).Run())
	for _, role := range []string{"broker", "sidecar", "keeper"} {
		dir := fmt.Sprintf("/proc/%d/", w.service(role).PID)
		contains(t, readFile(t, dir+"status"), "Umask:\t0022", "SigIgn:\t0000000000000000")
		equal(t, regexp.MustCompile(`(?m)^.* (199|200|20480000|4321|1263616) .*$`).FindString(readFile(t, dir+"limits")), "")
		lacks(t, readFile(t, dir+"environ"), "=first")
		cwd, err := os.Readlink(dir + "cwd")
		check(t, err)
		equal(t, cwd, "/")
	}
}
