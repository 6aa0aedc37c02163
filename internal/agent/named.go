package agent

// named holds all that is particular to the agents that need no setting.
var named = map[string]Definition{
	"claude": {
		Command: "claude-agent-acp", Package: "@agentclientprotocol/claude-agent-acp",
		AskingMode: "default",
	},
	"codex": {
		Command: "codex-acp", Package: "@agentclientprotocol/codex-acp",
		AskingMode: "read-only", AskingSetup: "export INITIAL_AGENT_MODE=read-only",
	},
	"gemini": {
		Command: "gemini --acp", Package: "@google/gemini-cli",
		AskingMode: "default",
	},
	"opencode": {
		Command: "opencode acp", Package: "opencode-ai",
		AskingSetup: opencodeSetup, EchoesWrites: true,
	},
	"pi": {
		Command: "pi-acp", Package: "pi-acp @earendil-works/pi-coding-agent",
		NeverAsks: true,
	},
}

// usualAskingModes are tried, in order, for an agent that has no AskingMode.
var usualAskingModes = []string{"default", "read-only", "ask"}

// settingsNames are the files and folders, at any depth, in which an edit could make Git or
// an agent run a command or grant itself more. They are in lower case.
var settingsNames = []string{
	".git", ".agents", ".claude", ".codex", ".cursor", ".gemini", ".omp", ".opencode", ".pi",
	".claude.json", ".mcp.json", "opencode.json", "opencode.jsonc",
}
