package harness

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
)

// Harness is a coding agent that jobcar has an adapter for.
type Harness string

// The harnesses.
const (
	Pi       Harness = "pi"
	OhMyPi   Harness = "oh-my-pi"
	Claude   Harness = "claude"
	Codex    Harness = "codex"
	Opencode Harness = "opencode"
)

// Names lists every harness.
func Names() []string {
	return []string{string(Pi), string(OhMyPi), string(Claude), string(Codex), string(Opencode)}
}

// Named returns the harness that a user means.
func Named(name string) (Harness, error) {
	if name = strings.ToLower(name); !slices.Contains(Names(), name) {
		return "", codec.InvalidArgument.Errorf("harness must be one of %s, not %.64q", strings.Join(Names(), ", "), name)
	}
	return Harness(name), nil
}

// hasPlugin reports whether the adapter is code that the harness loads, and not hooks in its settings.
func (h Harness) hasPlugin() bool { return h != Claude && h != Codex }

// runsSeveral reports whether one process keeps several conversations going at once.
func (h Harness) runsSeveral() bool { return h == Codex || h == Opencode }

// Scope says whose settings an adapter is in.
type Scope struct {
	User bool
	Dir  string // the user's home directory, or the project's
}

func (s Scope) String() string {
	if s.User {
		return "user"
	}
	return "project"
}

// configDir returns where a harness looks: under Dir, unless a variable moves the user's.
func (s Scope) configDir(project, user, variable string) string {
	if !s.User {
		return filepath.Join(s.Dir, project)
	}
	return cmp.Or(os.Getenv(variable), filepath.Join(s.Dir, user))
}

// parts returns the files of the adapter.
func (h Harness) parts(s Scope) []part {
	switch h {
	case Claude:
		servers := filepath.Join(s.Dir, ".mcp.json")
		if s.User {
			servers = filepath.Join(s.configDir("", "", "CLAUDE_CONFIG_DIR"), ".claude.json")
		}
		dir := s.configDir(".claude", ".claude", "CLAUDE_CONFIG_DIR")
		return append([]part{{servers, jsonServer{h}}, {filepath.Join(dir, "settings.json"), jsonHooks{h}}}, modParts(dir)...)
	case Codex:
		dir := s.configDir(".codex", ".codex", "CODEX_HOME")
		return []part{{filepath.Join(dir, "config.toml"), tomlServer{h}}, {filepath.Join(dir, "hooks.json"), jsonHooks{h}}}
	case Opencode:
		dir := filepath.Join(s.Dir, ".opencode")
		if s.User {
			dir = filepath.Join(s.configDir("", ".config", "XDG_CONFIG_HOME"), "opencode")
		}
		return pluginParts(h, filepath.Join(dir, "plugins"), "opencode.ts")
	case OhMyPi:
		return pluginParts(h, filepath.Join(s.configDir(".omp", ".omp/agent", "PI_CODING_AGENT_DIR"), "extensions"), "pi.ts")
	}
	return pluginParts(h, filepath.Join(s.configDir(".pi", ".pi/agent", "PI_CODING_AGENT_DIR"), "extensions"), "pi.ts")
}

// NextStep says what is left to the user after an install.
func (h Harness) NextStep() string {
	switch h {
	case Claude:
		return "Restart Claude Code, and accept when it asks about the jobcar server. Jobs follow its rules and sandbox for Bash."
	case Codex:
		return "Restart Codex, and trust jobcar's hooks in /hooks: until then no result comes by itself."
	}
	return "Restart " + string(h) + "."
}
