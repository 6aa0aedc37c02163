package integration

import (
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

func TestOutputIsSearchedWhereverTheJobRuns(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice")
	f.member("runner").ok("up", "--allow", "alice")
	for _, where := range [][]string{nil, {"--on", "runner"}} {
		id := alice.start(`seq 3000; printf '\033[31mre\033[0md\n'; read go; printf 'abcdefghijkl\nend'; read go`, append(where, "--pty")...)
		content := func(flags ...string) string {
			return reply[codec.Output](alice, append([]string{"output", id}, flags...)...).Content
		}
		eventually(t, "it has printed", func() bool { return content("--lines", "2") == "3000\nred\n" })
		alice.ok("input", id, "--rows", "3", "--cols", "10", "--keys", "Enter")
		eventually(t, "it has printed again", func() bool { return strings.HasSuffix(content("--lines", "1"), "end") })
		look := func() {
			equal(t, content("--grep", "^(1500|red)$"), "1500: 1500\n3001: red\n")
			equal(t, content("--grep", "^7$", "--around", "1"), "6: 6\n7: 7\n8: 8\n")
			equal(t, content("--grep", "^1$|^2999$", "--offset", "100"), "2999: 2999\n")
			equal(t, content("--screen"), "abcdefghij\nkl\nend\n")
		}
		look()
		alice.ok("stop", id)
		look()
		alice.fails(codec.InvalidArgument, "missing closing )", "output", id, "--grep", "(")
		alice.fails(codec.InvalidArgument, "too costly", "output", id, "--grep", "(.*a){1000}")
		alice.fails(codec.InvalidArgument, "around needs grep", "output", id, "--around", "1")
	}
}

func TestTheNoticeHasTheFailureAndItsLineCanBeFound(t *testing.T) {
	w := newWorld(t)
	id := w.finished(`seq -f 'ok %g - handles_error' 1500; echo 'not ok - total'; seq -f 'ok %g - adds' 1500; exit 1`)
	contains(t, w.receives(id).Message.Content.Text, "── Job "+id, "\n1501: not ok - total\n", "\n3001: ok 1500 - adds\n", "jobcar output "+id+" --grep")
	equal(t, reply[codec.Output](w, "output", id, "--grep", "not ok").Content, "1501: not ok - total\n")
	contains(t, w.ok("read", "agent://"+id), "ok 700 - handles_error\n")
}
