package harness

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var (
	editors = map[string]editor{"servers": jsonServer{Claude}, "hooks": jsonHooks{Claude}, "codex hooks": jsonHooks{Codex}, "toml": tomlServer{Codex}}
	here    = Command{"jobcar"}
	moved   = Command{`/my "tools"/it's/jobcar`, "--home=/a b"}
)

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

func apply(t *testing.T, s Scope) func(Plan, error) {
	return func(plan Plan, err error) {
		t.Helper()
		if err == nil {
			err = plan.Apply(s)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestEveryAdapterComesAndGoes(t *testing.T) {
	for _, variable := range []string{"CLAUDE_CONFIG_DIR", "CODEX_HOME", "XDG_CONFIG_HOME", "PI_CODING_AGENT_DIR"} {
		t.Setenv(variable, "")
	}
	for _, name := range Names() {
		for _, user := range []bool{false, true} {
			h := Harness(name)
			s := Scope{user, t.TempDir()}
			apply(t, s)(h.Install(s, moved))
			if _, err := h.Check(s); !h.Present(s) || err == nil || !strings.Contains(err.Error(), "no such file") {
				t.Errorf("%s with a missing program: %v", h, err)
			}
			apply(t, s)(h.Uninstall(s))
			if left, _ := os.ReadDir(s.Dir); len(left) > 0 || h.Present(s) {
				t.Errorf("%s left %v", h, left)
			}
		}
	}
}

func TestOneHarnessLeavesAnothersAdapterAlone(t *testing.T) {
	s := Scope{true, t.TempDir()}
	t.Setenv("PI_CODING_AGENT_DIR", s.Dir)
	apply(t, s)(Pi.Install(s, here))
	_, installing := OhMyPi.Install(s, here)
	_, uninstalling := OhMyPi.Uninstall(s)
	for _, err := range []error{installing, uninstalling} {
		if err == nil || !strings.Contains(err.Error(), "is the adapter of pi") {
			t.Errorf("got %v", err)
		}
	}
	if OhMyPi.Present(s) || !Pi.Present(s) {
		t.Error("the adapter is taken for oh-my-pi's")
	}
}

func TestLinksModesAndMarksStay(t *testing.T) {
	s := Scope{Dir: t.TempDir()}
	ok := must(t)
	link := filepath.Join(s.Dir, ".mcp.json")
	target := filepath.Join(s.Dir, "dotfile")
	for _, original := range []string{"\ufeff{\"a\": 1}", "{}\n"} {
		_ = os.Remove(link)
		ok(nil, os.WriteFile(target, []byte(original), 0o640))
		ok(nil, os.Symlink(target, link))
		apply(t, s)(Claude.Install(s, here))
		if stat, _ := os.Stat(target); stat.Mode() != 0o640 || !bytes.Contains(ok(os.ReadFile(target)), []byte("mcpServers")) {
			t.Fatalf("the link's target has mode %v, or was passed by", stat.Mode())
		}
		apply(t, s)(Claude.Uninstall(s))
		if text := ok(os.ReadFile(link)); string(text) != original {
			t.Fatalf("%q became %q", original, text)
		}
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
