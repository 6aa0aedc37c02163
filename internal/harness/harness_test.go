package harness

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/internal/harness/install"
)

var (
	here  = install.Command{"jobcar"}
	moved = install.Command{`/my "tools"/it's/jobcar`, "--home=/a b"}
)

func must(t *testing.T) func([]byte, error) []byte {
	return func(text []byte, err error) []byte {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
}

func apply(t *testing.T, s install.Scope) func(install.Plan, error) {
	return func(plan install.Plan, err error) {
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
	for _, h := range All {
		for _, user := range []bool{false, true} {
			s := install.Scope{User: user, Dir: t.TempDir()}
			apply(t, s)(h.Adapter(s).Install(moved))
			if _, err := h.Adapter(s).Check(); !h.Adapter(s).Present() || err == nil || !strings.Contains(err.Error(), "no such file") {
				t.Errorf("%s with a missing program: %v", h, err)
			}
			apply(t, s)(h.Adapter(s).Uninstall())
			if left, _ := os.ReadDir(s.Dir); len(left) > 0 || h.Adapter(s).Present() {
				t.Errorf("%s left %v", h, left)
			}
		}
	}
}

func TestOneHarnessLeavesAnothersAdapterAlone(t *testing.T) {
	s := install.Scope{User: true, Dir: t.TempDir()}
	t.Setenv("PI_CODING_AGENT_DIR", s.Dir)
	apply(t, s)(Pi.Adapter(s).Install(here))
	_, installing := OhMyPi.Adapter(s).Install(here)
	_, uninstalling := OhMyPi.Adapter(s).Uninstall()
	for _, err := range []error{installing, uninstalling} {
		if err == nil || !strings.Contains(err.Error(), "is the adapter of pi") {
			t.Errorf("got %v", err)
		}
	}
	if OhMyPi.Adapter(s).Present() || !Pi.Adapter(s).Present() {
		t.Error("the adapter is taken for oh-my-pi's")
	}
}

func TestLinksModesAndMarksStay(t *testing.T) {
	s := install.Scope{Dir: t.TempDir()}
	ok := must(t)
	link := filepath.Join(s.Dir, ".mcp.json")
	target := filepath.Join(s.Dir, "dotfile")
	for _, original := range []string{"\ufeff{\"a\": 1}", "{}\n"} {
		_ = os.Remove(link)
		ok(nil, os.WriteFile(target, []byte(original), 0o640))
		ok(nil, os.Symlink(target, link))
		apply(t, s)(Claude.Adapter(s).Install(here))
		if stat, _ := os.Stat(target); stat.Mode() != 0o640 || !bytes.Contains(ok(os.ReadFile(target)), []byte("mcpServers")) {
			t.Fatalf("the link's target has mode %v, or was passed by", stat.Mode())
		}
		apply(t, s)(Claude.Adapter(s).Uninstall())
		if text := ok(os.ReadFile(link)); string(text) != original {
			t.Fatalf("%q became %q", original, text)
		}
	}
}

// A descriptor that lacks one of these would fail only when its harness is used.
func TestEveryDescriptorIsComplete(t *testing.T) {
	for _, h := range All {
		if found, err := Named(strings.ToUpper(h.Name)); found != h {
			t.Errorf("%s: found %v, %v", h, found, err)
		}
		if h.files == nil || h.warnings == nil || h.NextStep == "" || h.tested.program == "" {
			t.Errorf("%s lacks files, warnings, a next step or a program", h)
		}
		if !h.Hooks.Plugin && (h.Hooks.QueueMessage == nil) == (h.Hooks.Attended == nil) {
			t.Errorf("%s needs exactly one way to be woken", h)
		}
	}
}
