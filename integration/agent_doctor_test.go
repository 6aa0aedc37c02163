//go:build harnesses && !race

package integration

import "testing"

// These compare what install says with what the real harness does.

func TestAgentPiInAnUntrustedProject(t *testing.T) {
	s := newPiStage(t, forProject)
	lacks(t, s.ok("install", "pi"), "does not trust")
	s.write("user/.pi/agent/trust.json", object{})
	contains(t, s.ok("install", "pi"), "does not trust")
	s.startPi().prompt("hello")
	s.model.next().has(0, "jobcar_job_start")
}

func TestAgentPiWithTheExtensionOff(t *testing.T) {
	s := newPiStage(t, forUser)
	s.write("user/.pi/agent/settings.json", object{"extensions": []string{"-extensions/jobcar.ts"}})
	contains(t, s.ok("install", "pi", "--user"), "extension off")
	s.startPi().prompt("hello")
	s.model.next().has(0, "jobcar_job_start")
}

func TestAgentOhMyPiWithTheExtensionOff(t *testing.T) {
	s := newOhMyPiStage(t, forProject, object{"disabledExtensions": []string{"extension-module:jobcar"}})
	contains(t, s.ok("install", "oh-my-pi"), "extension off")
	s.startOhMyPi().prompt("hello")
	s.model.next().has(0, "jobcar_job_start")
}

func TestAgentCodexTrustIsSeen(t *testing.T) {
	s, _ := codexStage(t, forProject) // which has Codex record its trust in the hooks
	lacks(t, s.ok("install", "codex"), `"blocks":true`)
}

// TestAgentCodexWithoutJobcar is a teammate who has the project's files, and not the program.
func TestAgentCodexWithoutJobcar(t *testing.T) {
	s := prepareCodex(t, forProject, "")
	s.world = s.with("PATH=" + s.path("user/bin") + ":/usr/bin:/bin")
	d := &codexDriver{stage: s}
	d.start()
	d.trustHooks()
	d.newConversation()
	d.prompt("hello")
	contains(t, d.until(`"hook/completed"`), `"status":"completed"`)
	s.model.next().has(0, "job_start").endTurn()
}
