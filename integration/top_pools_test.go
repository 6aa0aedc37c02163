//go:build tools

package integration

import (
	"strconv"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

func TestTopNamesPoolsAndPendingResults(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice")
	bob := f.member("bob", "--submit", "gpu")
	var lines strings.Builder
	for i := range codec.MaxBatchResults + 1 {
		lines.WriteString(`{"command":"true","description":"step ` + strconv.Itoa(i) + `"}` + "\n")
	}
	members := reply[codec.GroupStartReply](bob, "group", "start", "many", "--jobs", bob.write("jobs.jsonl", []byte(lines.String()))).JobIDs
	eventually(t, "all have ended", func() bool { return reply[codec.Session](bob, "session", "show").Pending == len(members) })
	bob.startAs("train", "true", "--pool", "gpu")
	alice.awaitEnd(alice.startAs("left unread", "exit 3"))
	bob.ok("hub", "send", "alice", "hello")
	alice.ok("down")

	win := f.machine("admin", f.Operator).top()
	win.shows(`^pool gpu +1 queued · 0 running · 0 runners +nobody takes its commands`, `step 64 +completed .* pending`)
	win.press("4", "End")
	win.shows(`^alice +no sidecar`, `left unread +failed .* pending, exit 3`, `message from bob .* pending`, `step 0 +completed .* pending`)
	win.press("Enter")
	win.shows(`waiting +it is in the inbox`)
	f.member("runner", "--serve", "gpu").ok("up", "--pool", "gpu")
	win.shows(`^pool gpu +0 queued · 0 running · 1 runner *$`)
}
