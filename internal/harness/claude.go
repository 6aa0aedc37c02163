package harness

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/claudecode"
	"github.com/jobcar/jobcar/internal/harness/install"
)

// Claude describes Claude Code. Its adapter is an MCP server, hooks, and the mod
// adapters/claude.ts, through which package claudecode applies the rules for Bash.
var Claude = &Harness{
	Name:     claudeName,
	NextStep: "Restart Claude Code, and accept when it asks about the jobcar server. Jobs follow its rules and sandbox for Bash.",
	Hooks: HookTraits{
		Attended: func() bool { return os.Getenv("CLAUDE_CODE_SESSION_ATTENDED") == "1" },
		Subagent: useClaudeSubagentTranscript,
	},
	mcp:           mcpTraits{authorize: authorizeClaude, checkStamp: checkClaudeStamp},
	tested:        testedVersions{program: "claude", oldest: "2.1.358", newest: "2.1.358"},
	files:         claudeFiles,
	warnings:      claudeWarnings,
	shellVariable: "CLAUDE_CODE_SESSION_ID",
}

const claudeName = "claude"

var claudeDir = configDir{project: ".claude", user: ".claude", variable: "CLAUDE_CONFIG_DIR"}

// claudeStateFile returns the file with the user's MCP servers and trusted projects.
func claudeStateFile(user install.Scope) string {
	return configDir{variable: claudeDir.variable}.path(user, ".claude.json")
}

func claudeFiles(s install.Scope) []install.File {
	servers := install.JSONServer(filepath.Join(s.Dir, ".mcp.json"), claudeName)
	settings := "settings.json"
	switch {
	case s.User:
		servers = install.JSONServer(claudeStateFile(s), claudeName)
	case s.Local:
		servers = claudeLocalServer(s)
		settings = "settings.local.json"
		if s.Repository != nil { // the server is for the whole repository, so the rest must be too
			s.Dir = s.Repository.Root
		}
	}
	// Claude Code loads any plugin that it finds among its skills.
	mod := claudeDir.path(s, "skills", install.ServerName)
	const description = "Holds jobs to the rules and sandbox of Bash."
	return []install.File{
		servers,
		install.JSONHooks(claudeDir.path(s, settings), claudeName, claudeHooks),
		pluginFile(filepath.Join(mod, "hooks", "jobcar.ts"), claudeName, "claude.ts"),
		install.Manifest(filepath.Join(mod, "hooks", "hooks.json"), `"modules": ["./jobcar.ts"]`, description),
		install.Manifest(filepath.Join(mod, ".claude-plugin", "plugin.json"), `"name": "`+install.ServerName+`"`, description),
	}
}

// claudeLocalServer is the server in Claude Code's own local scope. That is in the user's
// state file, under the project's directory, which for a repository is its main working tree.
func claudeLocalServer(s install.Scope) install.File {
	project := s.Dir
	if repository := s.Repository; repository != nil {
		project = repository.Root
		if filepath.Base(repository.GitDir) == ".git" {
			project = filepath.Dir(repository.GitDir)
		}
	}
	userHome, _ := os.UserHomeDir() // without one, Claude Code does not start
	return install.JSONServer(claudeStateFile(install.Scope{User: true, Dir: userHome}), claudeName, "projects", project)
}

func claudeHooks(plain install.Hook) map[string]install.HookGroup {
	waiter := waking(plain)
	waiter.AsyncRewake = true
	// Without these, Claude Code calls a wake-up a "Stop hook blocking error".
	waiter.RewakeSummary = "jobcar: news from a background job"
	waiter.RewakeMessage = "jobcar:"
	return map[string]install.HookGroup{
		SessionStart:  install.Group(plain, waiter),
		PromptSubmit:  install.Group(plain),
		PreToolUse:    {Matcher: ToolPrefix + ".*", Hooks: []install.Hook{plain}},
		PostToolBatch: install.Group(plain),
		Stop:          install.Group(waiter),
		SubagentStop:  install.Group(blocking(plain)),
		SessionEnd:    install.Group(plain),
	}
}

// useClaudeSubagentTranscript replaces the parent's transcript, which the event names,
// with the subagent's own.
func useClaudeSubagentTranscript(e *Event) {
	e.Transcript = filepath.Join(strings.TrimSuffix(e.Transcript, ".jsonl"), "subagents", "agent-"+e.Agent+".jsonl")
}

// toolUseKey is where Claude Code puts the id of a call, in the request's _meta.
const toolUseKey = "claudecode/toolUseId"

// checkClaudeStamp refuses a stamp that the model wrote itself, as it can when hooks are turned off.
func checkClaudeStamp(value json.RawMessage, meta map[string]any) error {
	id, fromClaude := meta[toolUseKey].(string)
	var stamp Stamp
	if fromClaude && (json.Unmarshal(value, &stamp) != nil || stamp.ToolUseID != id) {
		return codec.PermissionDenied.Errorf("jobcar's hook did not see this call, as with disableAllHooks; `jobcar doctor` checks it")
	}
	return nil
}

func authorizeClaude(ctx context.Context, call ToolCall) (Grant, error) {
	toolUseID, _ := call.Meta[toolUseKey].(string) // without it, no mod is found
	confinement, err := claudecode.Authorize(ctx, claudecode.Call{
		ToolUseID: toolUseID,
		Call:      call.Call,
		Home:      call.Home,
		Dir:       call.From.Dir,
	})
	if confinement == nil {
		return Grant{}, err
	}
	return Grant{Sandbox: confinement.Prefix, Env: confinement.Env}, err
}
