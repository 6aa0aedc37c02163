package settings

import (
	"os"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/jobcar/jobcar/internal/home"
)

func TestDefaults(t *testing.T) {
	got, err := Given{}.Resolve()
	want := Settings{
		IdleAfter: 30 * time.Minute, AbsentAfter: 10 * time.Minute, Retention: 24 * time.Hour, DeadRetention: 168 * time.Hour, StopGrace: 5 * time.Second,
		MaxJobs: 256, MaxQueued: 10_000, MaxCommand: 120 << 10, MaxDescription: 1 << 10, MaxRequest: 512 << 10, MaxDepth: 64,
		MaxOutput: 10_000_000, MaxDisk: 4 << 30, MaxPending: 1 << 30, LostAfter: time.Hour, PoolJobs: runtime.NumCPU(), LogFormat: "text", LogLevel: "warn",
		MaxInputs: 1 << 30, MaxFiles: 100000,
		MaxStdin: 16 << 20, MaxResult: 16 << 20, MaxImage: 8 << 20, MaxArtifacts: 1 << 30, MaxMessage: 64 << 10, MaxUnread: 1000, MaxNesting: 16,
		MaxSearch: 5 * time.Second, MaxGitTime: 10 * time.Minute, MaxStored: 8 << 30, MaxShippedOutput: 1 << 20,
		MaxGroups: 1000, MaxGroupJobs: 10_000, MaxGroupSize: 64 << 20, MaxLeased: 10_000,
		MaxPermit: "all", AgentStartTimeout: 45 * time.Second, AskTimeout: 10 * time.Minute, MaxTranscript: 64 << 20, MaxAgentOutput: 256 << 20,
		MaxAgentRequests: 1000, MaxRefusals: 20,
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, %v", got, err)
	}
}

func TestBadValuesAreNamed(t *testing.T) {
	for name, text := range map[string]string{"retention": "24", "max_jobs": "-1", "max_disk": "lots", "trusted_bus": "maybe", "allow": "a.b", "max_output": "1TB"} {
		if _, err := (Given{name: {text}}).Resolve(); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s=%s: %v", name, text, err)
		}
	}
}

func TestTrustDoesNotFollowToAnotherServer(t *testing.T) {
	base := Given{"server": {"a"}, "trusted_bus": {"true"}, "creds": {"/c"}, "allow": {"x, y", "z"}}
	same, _ := Given{"server": {"a"}}.Over(base).Resolve()
	moved, _ := Given{"server": {"b"}}.Over(base).Resolve()
	if same.Bus != (Bus{Server: "a", Creds: "/c", TrustedBus: true}) || moved.Bus != (Bus{Server: "b"}) || len(moved.Allow) != 3 {
		t.Errorf("got %+v and %+v", same, moved)
	}
}

func TestUnreadableFileIsRefused(t *testing.T) {
	dir := home.Session(t.TempDir())
	for text, want := range map[string]string{`{"v":2,"settings":7}`: "upgrade", `{"v":1,`: "damaged"} {
		if err := os.WriteFile(dir.File(fileName), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Load(dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", text, err)
		}
	}
}
