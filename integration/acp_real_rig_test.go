//go:build harnesses && !race

package integration

import (
	"fmt"

	"github.com/jobcar/jobcar/internal/agenttest"
	"github.com/jobcar/jobcar/internal/marshal"
)

// realAgent is a coding agent, with what its model must know to use its tools.
type realAgent struct {
	name string
	// setUp gives the user settings that point the agent at the model, and that tell it
	// not to ask. It returns the variables that it needs.
	setUp func(s *stage) (env []string)
	// logOut takes away the agent's key. It is nil if the agent would then use a public model.
	logOut func(s *stage)
	write  func(path, line string) toolCall
	run    func(command string) toolCall
	usage  reported
}

// reported says which parts of its usage an agent reports.
type reported struct{ Tokens, Context, Cost bool }

// stage installs the agent for a user of w.
func (a realAgent) stage(w *world) *stage {
	w.t.Helper()
	s := newStage(w, "", 0, "")
	check(w.t, agenttest.LinkACPAgent(a.name, s.path("user/bin")))
	s.world = s.as(w.session).with(a.setUp(s)...)
	return s
}

// commitProject makes a repository in the folder "project", with whatever files are there.
func (s *stage) commitProject() {
	s.t.Helper()
	s.write("project/README", "a project\n")
	tooling(s.t, s.path("project"), nil, "sh", "-ec", "git init -q; git add -Af; git -c user.name=Tester -c user.email=tester@example.com commit -qm first")
}

var realClaude = realAgent{
	name:  "claude",
	usage: reported{Tokens: true, Context: true, Cost: true},
	setUp: func(s *stage) []string {
		s.write("user/.claude/settings.json", object{"permissions": object{"defaultMode": "bypassPermissions"}})
		s.write("project/.claude/settings.json", object{"permissions": object{"defaultMode": "acceptEdits"}})
		// Without IS_SANDBOX, root cannot have the mode bypassPermissions.
		return append([]string{"ANTHROPIC_BASE_URL=" + s.model.url, "IS_SANDBOX=1"}, agenttest.ClaudeEnv...)
	},
	logOut: func(s *stage) { s.world = s.with("ANTHROPIC_API_KEY=") },
	write: func(path, line string) toolCall {
		return toolCall{"Write", object{"file_path": path, "content": line + "\n"}}
	},
	run: func(command string) toolCall { return toolCall{"Bash", object{"command": command}} },
}

var realCodex = realAgent{
	name:  "codex",
	usage: reported{Tokens: true, Context: true},
	setUp: func(s *stage) []string {
		const neverAsk = "approval_policy = 'never'\nsandbox_mode = 'danger-full-access'\n"
		s.write("user/.codex/config.toml", neverAsk+s.codexModel("env_key = 'SCRIPTED_KEY'"))
		s.write("project/.codex/config.toml", neverAsk)
		s.write("tmp/.keep", "") // see prepareCodex
		return []string{"SCRIPTED_KEY=made-up", "TMPDIR=" + s.path("tmp")}
	},
	logOut: func(s *stage) {
		s.write("user/.codex/config.toml", s.codexModel("requires_openai_auth = true"))
		s.world = s.with("OPENAI_API_KEY=made-up", "CODEX_API_KEY=made-up") // these are no login
	},
	write: func(path, line string) toolCall {
		patch := fmt.Sprintf("*** Begin Patch\n*** Add File: %s\n+%s\n*** End Patch", path, line)
		return toolCall{"exec_command", object{"cmd": "apply_patch <<'EOF'\n" + patch + "\nEOF"}}
	},
	// It runs other commands in its read-only sandbox, without asking.
	run: func(command string) toolCall {
		return toolCall{"exec_command", object{"cmd": command, "sandbox_permissions": "require_escalated", "justification": "It writes."}}
	},
}

var realGemini = realAgent{
	name:  "gemini",
	usage: reported{Tokens: true, Context: true},
	setUp: func(s *stage) []string {
		s.write("user/.gemini/settings.json", object{
			"general":   object{"defaultApprovalMode": "auto_edit", "enableAutoUpdate": false, "enableAutoUpdateNotification": false},
			"model":     object{"name": "scripted"},
			"privacy":   object{"usageStatisticsEnabled": false},
			"security":  object{"auth": object{"selectedType": "gemini-api-key"}, "folderTrust": object{"enabled": false}},
			"telemetry": object{"enabled": false},
		})
		return []string{"GOOGLE_GEMINI_BASE_URL=" + s.model.url, "GEMINI_API_KEY=made-up"}
	},
	logOut: func(s *stage) { s.world = s.with("GEMINI_API_KEY=") },
	write: func(path, line string) toolCall {
		return toolCall{"write_file", object{"file_path": path, "content": line + "\n"}}
	},
	run: func(command string) toolCall { return toolCall{"run_shell_command", object{"command": command}} },
}

var realOpencode = realAgent{
	name:  "opencode",
	usage: reported{Tokens: true},
	setUp: func(s *stage) []string {
		s.write("user/.config/opencode/opencode.json", `{"permission":{"*":"allow","bash":{"*":"allow","touch denied":"deny"}}}`)
		s.write("project/opencode.json", object{
			"$schema": "https://opencode.ai/config.json", // or else opencode adds it
			"agent":   object{"build": object{"permission": object{"edit": "allow"}}},
		})
		// These two variables are the user's own, and must keep their effect.
		return append([]string{"OPENCODE_CONFIG_CONTENT=" + string(marshal.JSON.Encode(s.opencodeModel())), `OPENCODE_PERMISSION={"webfetch":"deny"}`}, opencodeEnv...)
	},
	write: func(path, line string) toolCall {
		return toolCall{"write", object{"filePath": path, "content": line + "\n"}}
	},
	run: func(command string) toolCall {
		return toolCall{"bash", object{"command": command, "description": "a command"}}
	},
}

var realPi = realAgent{
	name:  "pi",
	usage: reported{Context: true},
	setUp: func(s *stage) []string {
		s.write("user/.pi/agent/models.json", s.piModels())
		s.write("user/.pi/agent/settings.json", object{"defaultProvider": "scripted", "defaultModel": "scripted"})
		// pi-acp asks npm for a newer version at each start.
		return []string{"PI_OFFLINE=1", "PI_TELEMETRY=0", "PI_SKIP_VERSION_CHECK=1", "npm_config_offline=true"}
	},
	logOut: func(s *stage) { s.write("user/.pi/agent/models.json", object{"providers": object{}}) },
	write: func(path, line string) toolCall {
		return toolCall{"write", object{"path": path, "content": line + "\n"}}
	},
	run: func(command string) toolCall { return toolCall{"bash", object{"command": command}} },
}

// showAgentOnFailure logs a job's progress if the test fails.
func (w *world) showAgentOnFailure(id string) {
	w.t.Cleanup(func() {
		if w.t.Failed() {
			progress, _ := w.try("logs", id, "--lines", "60")
			w.t.Log(progress)
		}
	})
}
