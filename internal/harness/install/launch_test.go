package install

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// withoutJobcar runs a program as somebody who has not installed jobcar, and returns all that it prints.
func withoutJobcar(t *testing.T, stdin, program string, args ...string) string {
	t.Helper()
	bin := t.TempDir()
	for _, name := range []string{"cat", "sed"} {
		path, err := exec.LookPath(name)
		must(t)(nil, err)
		must(t)(nil, os.Symlink(path, filepath.Join(bin, name)))
	}
	cmd := exec.Command(program, args...)
	cmd.Env = []string{"PATH=" + bin}
	cmd.Stdin = strings.NewReader(stdin)
	return string(must(t)(cmd.CombinedOutput()))
}

func TestHooksAreQuietWithoutJobcar(t *testing.T) {
	if said := withoutJobcar(t, "{}", "sh", "-c", here.hook("claude")+WakeFlag); said != "" {
		t.Errorf("it printed %q", said)
	}
}

func TestTheServerHasNoToolsWithoutJobcar(t *testing.T) {
	const requests = `{"jsonrpc":"2.0","id":"a-1","method":"server/discover","params":{}}
{"method":"initialize","params":{"clientInfo":{"name":"x"}},"jsonrpc":"2.0","id":0}
{"method":"notifications/initialized","jsonrpc":"2.0"}
{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
`
	s := here.server("claude")
	var got []string
	for line := range strings.Lines(withoutJobcar(t, requests, s.Command, s.Args...)) {
		var reply struct {
			ID     json.RawMessage
			Result struct {
				ProtocolVersion string
				Tools           json.RawMessage
			}
			Error struct{ Code json.Number }
		}
		must(t)(nil, json.Unmarshal([]byte(line), &reply))
		got = append(got, string(reply.ID)+" "+reply.Result.ProtocolVersion+string(reply.Result.Tools)+string(reply.Error.Code))
	}
	if want := []string{`"a-1" -32601`, "0 2025-06-18", "1 []"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAnAdapterWithoutTheGuardsIsBroughtUpToDate(t *testing.T) {
	for name, old := range map[string]string{
		"servers": `{"mcpServers": {"jobcar": {"command": "jobcar", "args": ["mcp", "--harness", "claude"]}}}`,
		"hooks":   `{"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "jobcar hook claude"}]}]}}`,
		"toml":    "[mcp_servers.jobcar]\ncommand = 'jobcar'\nargs = ['mcp', '--harness', 'codex']\n",
	} {
		updated := must(t)(editors[name].add([]byte(old), here))
		left := must(t)(editors[name].remove(updated))
		if !strings.Contains(string(updated), "command -v") || strings.Contains(string(left), "jobcar") {
			t.Errorf("%s became %q, and then %q", name, updated, left)
		}
	}
}
