package harness

import (
	"context"
	"os/exec"

	"github.com/jobcar/jobcar/internal/codex"
	"github.com/jobcar/jobcar/internal/harness/install"
)

// Codex describes Codex. Its adapter is an MCP server and hooks, and package codex
// applies its rules and sandbox.
var Codex = &Harness{
	Name:     codexName,
	NextStep: "Restart Codex, and trust jobcar's hooks in /hooks: until then no result comes by itself.",
	Hooks: HookTraits{
		BlockStop:    true,
		QueueMessage: queueCodexMessage,
		Subagent:     useCodexThread,
		Allows:       codexAllows,
	},
	mcp: mcpTraits{
		authorize:  authorizeCodex,
		fromMeta:   codexConversation,
		capability: codex.SandboxCapability,
		clientName: "codex-mcp-client",
	},
	tested:        testedVersions{program: "codex", oldest: "0.177.4", newest: "0.177.4"},
	files:         codexFiles,
	warnings:      codexWarnings,
	shellVariable: "CODEX_THREAD_ID",
	concurrent:    true,
}

const codexName = "codex"

var codexDir = configDir{project: ".codex", user: ".codex", variable: "CODEX_HOME"}

func codexFiles(s install.Scope) []install.File {
	// By default, Codex gives a tool call one minute, and passes few variables to a server.
	const serverSettings = "tool_timeout_sec = 3600\n" +
		"env_vars = ['JOBCAR_HOME', 'XDG_STATE_HOME', 'JOBCAR_SERVER', 'JOBCAR_CREDS', 'JOBCAR_CONTEXT', 'JOBCAR_TRUSTED_BUS']\n"
	return []install.File{
		install.TOMLServer(codexDir.path(s, "config.toml"), codexName, serverSettings),
		install.JSONHooks(codexDir.path(s, "hooks.json"), codexName, codexHooks),
	}
}

func codexHooks(plain install.Hook) map[string]install.HookGroup {
	waiter := waking(plain)
	waiter.Async = true
	delivering := plain
	delivering.ContextLimit = HookChars // without it, Codex cuts a long result short
	return map[string]install.HookGroup{
		SessionStart:      install.Group(plain),
		PromptSubmit:      install.Group(delivering),
		PermissionRequest: {Matcher: "^" + ToolPrefix + "(job|daemon)_start$", Hooks: []install.Hook{plain}},
		PostToolUse:       install.Group(delivering),
		Stop:              install.Group(plain, waiter),
		SubagentStop:      install.Group(blocking(plain)),
		SessionEnd:        install.Group(plain),
	}
}

func queueCodexMessage(ctx context.Context, thread, text string) error {
	return exec.CommandContext(ctx, "codex", "queue", "--thread", thread, "--message", text).Run()
}

// useCodexThread makes a subagent a conversation of its own. In Codex a subagent is a
// thread, and its tool calls name only that thread, not the parent.
func useCodexThread(e *Event) {
	e.ID = e.Agent
	e.Agent = ""
}

func codexConversation(meta map[string]any) Conversation {
	thread, _ := meta["threadId"].(string)
	return Conversation{ID: thread, Dir: codex.Dir(meta)}
}
