package install

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

var (
	editors = map[string]editor{
		"servers": jsonServer{harness: "claude"},
		"local":   jsonServer{"claude", []string{"projects", "/a"}},
		"hooks":   jsonHooks{"claude", someHooks},
		"toml":    tomlServer{"codex", "tool_timeout_sec = 3600\nenv_vars = ['JOBCAR_HOME']\n"},
	}
	here  = Command{"jobcar"}
	moved = Command{`/my "tools"/it's/jobcar`, "--home=/a b"}
)

// someHooks has every shape of hook that a harness installs.
func someHooks(plain Hook) map[string]HookGroup {
	waiter := Hook{Type: plain.Type, Command: plain.Command + WakeFlag, Timeout: 60, Async: true, AsyncRewake: true, ContextLimit: 100}
	return map[string]HookGroup{
		"Stop":       Group(plain, waiter),
		"SessionEnd": Group(plain),
		"PreToolUse": {Matcher: "^mcp__jobcar__(job|daemon)_start$", Hooks: []Hook{plain}},
	}
}

var settingsFiles = map[string][]string{
	"json": {
		"",
		`{"a":1e400}`,
		"{\n\t\"z\": [1,   2],\n\t\"a\": \"\\u00e9<\"\n}\n",
		"{\r\n    \"mcpServers\": {\r\n        \"other\": {}\r\n    },\r\n    \"hooks\": {\"Stop\": [ {\"hooks\": []} ], \"Other\": 1}\r\n}",
	},
	"toml": {
		"",
		"model = 'x' # mine",
		"# mine\n\n[mcp_servers.other]\ncommand = 'jobcar'\n",
		"a = 1\r\n\r\n[projects.'/a']\r\nb = [\r\n  [1],\r\n]\r\n",
	},
}

func must(t *testing.T) func([]byte, error) []byte {
	return func(text []byte, err error) []byte {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
}

func TestEditsLeaveEveryOtherByte(t *testing.T) {
	for name, e := range editors {
		files := settingsFiles[name]
		if files == nil {
			files = settingsFiles["json"]
		}
		for _, file := range files {
			ok := must(t)
			added := ok(e.add([]byte(file), here))
			changed := ok(e.add(added, moved))
			if bytes.Equal(added, changed) || !bytes.Equal(ok(e.add(changed, moved)), changed) || !bytes.Equal(ok(e.add(changed, here)), added) {
				t.Errorf("%s: %q does not settle:\n%s\n%s", name, file, added, changed)
			}
			if strings.Contains(file, "\r\n") && bytes.Count(added, []byte("\n")) != bytes.Count(added, []byte("\r\n")) {
				t.Errorf("%s: mixed line ends in %q", name, added)
			}
			if left := ok(e.remove(changed)); string(left) != file {
				t.Errorf("%s: %q became %q", name, file, left)
			}
		}
	}
}

func TestWhatCannotBeEditedIsRefused(t *testing.T) {
	for _, test := range [][3]string{
		{"servers", `[]`, "not a JSON object"},
		{"servers", "{\n\"a\": 1,\n}", "line 3"},
		{"servers", `{"mcpServers": []}`, `"mcpServers" should look like {}`},
		{"servers", `{"mcpServers": {"jobcar": {"command": "jobcar", "args": ["mcp"]}}}`, "did not add"},
		{"hooks", `{"hooks": {"Stop": {}}}`, `"Stop" should look like []`},
		{"toml", "a = 1\nb =", "line 2"},
		{"toml", "mcp_servers = { other = {} }", "laid out"},
		{"toml", "s = '''\n[mcp_servers.jobcar]\n'''\n", "laid out"},
		{"toml", "[mcp_servers.jobcar]\ncommand = 'mine'", "did not add"},
	} {
		if _, err := editors[test[0]].add([]byte(test[1]), here); err == nil || !strings.Contains(err.Error(), test[2]) {
			t.Errorf("%q: %v", test[1], err)
		}
	}
}

func TestCodexMayAddToItsFile(t *testing.T) {
	e := editors["toml"]
	ok := must(t)
	const theirs = "# trusted\n[projects.a]\nb = 1\n"
	text := append(ok(e.add(nil, here)), "[mcp_servers.jobcar.tools.job_start]\napproval_mode = 'approve'\n"+theirs...)
	if text = ok(e.add(text, moved)); !bytes.Contains(text, []byte("approval_mode")) {
		t.Errorf("the user's choice is gone from:\n%s", text)
	}
	if left := ok(e.remove(text)); string(left) != theirs {
		t.Errorf("left %q", left)
	}
}

func FuzzEditors(f *testing.F) {
	for _, file := range slices.Concat(settingsFiles["json"], settingsFiles["toml"]) {
		f.Add([]byte(file))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		for name, e := range editors {
			added, err := e.add(slices.Clone(file), here)
			if err != nil {
				continue
			}
			if again := must(t)(e.add(slices.Clone(added), here)); !bytes.Equal(again, added) || name != "toml" && !json.Valid(added) {
				t.Fatalf("%s: %q became %q, and then %q", name, file, added, again)
			}
			if left, err := e.remove(added); err == nil && name != "toml" && len(left) > 0 && !json.Valid(left) {
				t.Fatalf("%s: %q became %q", name, file, left)
			}
		}
	})
}
