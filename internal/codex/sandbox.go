package codex

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"

	"github.com/jobcar/jobcar/internal/marshal"
)

// SandboxCapability is what an MCP server declares to be sent the sandbox's state,
// and that state's key in a call's _meta.
const SandboxCapability = "codex/sandbox-state-meta"

// sandbox is the state that Codex sends. It is kept as a tree of JSON values, so
// that a restriction which this package does not know is passed on too.
type sandbox map[string]any

func readSandbox(meta any) (sandbox, error) {
	var s sandbox
	if err := json.Unmarshal(marshal.JSON.Encode(meta), &s); err != nil || s.kind() == "" || s.dir() == "" {
		return nil, errors.New("it did not send the state of its sandbox in a form that jobcar knows")
	}
	// This link goes when Codex quits, which a job outlives. `codex sandbox` makes its own.
	delete(s, "codexLinuxSandboxExe")
	return s, nil
}

func child(parent map[string]any, name string) map[string]any {
	object, _ := parent[name].(map[string]any)
	return object
}

func text(parent map[string]any, name string) string {
	value, _ := parent[name].(string)
	return value
}

func (s sandbox) profile() map[string]any { return child(s, "permissionProfile") }

// kind is managed, disabled, or external where Codex itself runs in a sandbox.
func (s sandbox) kind() string { return text(s.profile(), "type") }

// confines reports whether Codex puts its commands into a sandbox.
func (s sandbox) confines() bool { return s.kind() != "disabled" && s.kind() != "external" }

func (s sandbox) dirURI() string { return text(s, "sandboxCwd") }

// dir returns the turn's directory.
func (s sandbox) dir() string {
	uri, err := url.Parse(s.dirURI())
	if err != nil {
		return ""
	}
	return uri.Path
}

func (s sandbox) files() map[string]any { return child(s.profile(), "file_system") }

func (s sandbox) hasEntry(wanted func(entry map[string]any) bool) bool {
	entries, _ := s.files()["entries"].([]any)
	return slices.ContainsFunc(entries, func(value any) bool {
		entry, _ := value.(map[string]any)
		return wanted(entry)
	})
}

// hidesFiles reports whether there are files that a command may not even read.
// Codex then lets no command out of the sandbox.
func (s sandbox) hidesFiles() bool {
	if text(s.files(), "type") != "restricted" {
		return false
	}
	readsRoot := s.hasEntry(func(entry map[string]any) bool { return text(child(child(entry, "path"), "value"), "kind") == "root" })
	denies := s.hasEntry(func(entry map[string]any) bool { return entry["access"] != "read" && entry["access"] != "write" })
	return denies || !readsRoot
}

// set gives an access to a path. Of two entries, the one with the longer path counts.
func (s sandbox) set(path, access string) {
	if entries, listed := s.files()["entries"].([]any); listed {
		s.files()["entries"] = append(entries, map[string]any{"path": map[string]any{"type": "path", "path": path}, "access": access})
	}
}

// confinement returns the program and arguments that put a job into the turn's sandbox.
func (t *Turn) confinement() ([]string, error) {
	self, err := executable()
	if err != nil {
		return nil, fmt.Errorf("cannot find jobcar's own program: %w", err)
	}
	plan := Confinement{Program: t.process.Program, State: t.sandbox, Home: t.Home, Offline: t.settings.filtersNetwork()}
	// The sandbox's writable roots include $TMPDIR, so it must be Codex's.
	for _, name := range []string{"HOME", "CODEX_HOME", "TMPDIR", "PATH"} {
		if value := lookup(t.process.Env, name); value != "" {
			plan.Env = append(plan.Env, name+"="+value)
		}
	}
	return []string{self, ConfineCommand, string(marshal.JSON.Encode(plan))}, nil
}
