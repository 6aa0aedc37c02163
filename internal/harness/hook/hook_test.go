package hook

import (
	"fmt"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/jobcar/jobcar/internal/harness"
	"github.com/jobcar/jobcar/sidecar/client"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// run answers one event, in a home that has no sidecar, and returns what the hook printed.
func run(t *testing.T, h *harness.Harness, event string) (string, error) {
	t.Helper()
	var stdout strings.Builder
	hook := Hook{Harness: h, Client: client.Options{Home: t.TempDir(), NoStart: true}, Stdout: &stdout}
	status, err := hook.Run(t.Context(), []byte(event))
	if status != 0 {
		t.Errorf("the hook exits with %d", status)
	}
	return stdout.String(), err
}

func TestOnlyJobcarsToolsAreStamped(t *testing.T) {
	const event = `{"session_id":"s","hook_event_name":"PreToolUse","tool_use_id":"u","tool_name":%q,"tool_input":{"_jobcar":"forged","a":1}}`
	printed, err := run(t, harness.Claude, fmt.Sprintf(event, "mcp__jobcar__job_start"))
	if want := `"updatedInput":{"_jobcar":{"session_id":"s","tool_use_id":"u"},"a":1}`; err != nil || !strings.Contains(printed, want) {
		t.Errorf("got %s, %v", printed, err)
	}
	if printed, err := run(t, harness.Claude, fmt.Sprintf(event, "Bash")); printed != "" || err != nil {
		t.Errorf("for another tool: %s, %v", printed, err)
	}
}

func TestAnUnusedSessionNeedsNoSidecar(t *testing.T) {
	for _, h := range harness.All {
		if printed, err := run(t, h, `{"session_id":"s","hook_event_name":"Stop"}`); printed != "" || err != nil {
			t.Errorf("%s: %s, %v", h, printed, err)
		}
	}
}

func TestHooksGiveUpOnABatchThatIsNeverRecorded(t *testing.T) {
	s := state{dir: t.TempDir(), session: "s"}
	for shown, want := range []bool{false, true, true, true, true, false} {
		if got := s.isDelivering("dlv_a"); got != want {
			t.Errorf("after %d attempts, isDelivering is %v", shown, got)
		}
		if err := s.setAttempts("dlv_a", append(s.attempts("dlv_a"), "digest")); err != nil {
			t.Fatal(err)
		}
	}
}

func TestATagIsFoundAcrossWrites(t *testing.T) {
	text := "before " + tag("dlv_a") + " after"
	for cut := range len(text) {
		for id, want := range map[string]bool{"dlv_a": true, "dlv_": false} {
			search := searcher{wanted: []byte(tag(id))}
			_, _ = search.Write([]byte(text[:cut]))
			_, _ = search.Write([]byte(text[cut:]))
			if search.found != want {
				t.Errorf("%s, cut at %d: found is %v", id, cut, search.found)
			}
		}
	}
}
