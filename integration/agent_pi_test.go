//go:build harnesses && !race

package integration

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const piPackage = "@earendil-works/pi-coding-agent@1.11.0"

// piDriver drives pi or oh-my-pi in RPC mode.
type piDriver struct {
	dialogue
	stage         *stage
	program       []string
	resumeFlag    string
	conversations []string
}

func (s *stage) piModels() object {
	return object{"providers": object{"scripted": object{
		"baseUrl": s.model.url, "api": "anthropic-messages", "apiKey": "made-up", "models": []object{{"id": "scripted"}},
	}}}
}

func (s *stage) drivePi(resumeFlag string, program ...string) *piDriver {
	d := &piDriver{stage: s, resumeFlag: resumeFlag, program: append(program, "--mode", "rpc", "--provider", "scripted", "--model", "scripted")}
	d.dialogue = s.dialogue(d.program...)
	d.noteConversation()
	return d
}

func (d *piDriver) command(name string) string {
	d.t.Helper()
	d.send(object{"type": name})
	response := d.until(`"command":"` + name + `"`)
	contains(d.t, response, `"success":true`)
	return response
}

func (d *piDriver) noteConversation() {
	state := decode[struct{ Data struct{ SessionFile string } }](d.t, d.command("get_state"))
	d.conversations = append(d.conversations, state.Data.SessionFile)
}

func (d *piDriver) prompt(text string) { d.send(object{"type": "prompt", "message": text}) }
func (d *piDriver) compact()           { d.command("compact") }

func (d *piDriver) awaitIdle() {
	d.t.Helper()
	d.until(`"type":"agent_end"`)
	eventually(d.t, "the turn has unwound", func() bool { return strings.Contains(d.command("get_state"), `"isStreaming":false`) })
}

func (d *piDriver) newConversation() {
	d.command("new_session")
	d.noteConversation()
}

func (d *piDriver) restart(n int, meanwhile func()) {
	d.kill()
	meanwhile()
	d.dialogue = d.stage.dialogue(slices.Concat(d.program, []string{d.resumeFlag, d.conversations[n]})...)
}

// newPiStage has a project that pi trusts. pi is yet to be started.
func newPiStage(t *testing.T, where scopes) *stage {
	s := newStage(newWorld(t), "pi", where, "jobcar_", "PI_OFFLINE=1", "PI_TELEMETRY=0", "PI_SKIP_VERSION_CHECK=1")
	s.write("user/.pi/agent/models.json", s.piModels())
	s.write("user/.pi/agent/settings.json", object{"compaction": object{"keepRecentTokens": 1}})
	project, err := filepath.EvalSymlinks(s.dir)
	check(t, err)
	s.write("user/.pi/agent/trust.json", object{project: true})
	return s
}

func (s *stage) startPi(flags ...string) *piDriver {
	return s.drivePi("--session", append([]string{npmInstall(s.t, piPackage) + "/.bin/pi"}, flags...)...)
}

func piStage(t *testing.T, where scopes, flags ...string) (*stage, *piDriver) {
	s := newPiStage(t, where)
	return s, s.startPi(flags...)
}

func TestAgentPi(t *testing.T) {
	s, d := piStage(t, forProject)
	s.play(d, traits{wakesOnResume: true})
}

func TestAgentPiAbortedAndOneShot(t *testing.T) {
	s, d := piStage(t, forProject)
	m := s.model
	waited := s.gatedJob()
	left := s.gatedJob()
	d.prompt("run a job")
	waited.start.args["background"] = false
	m.next().call(waited.start)
	open := waited.reached()
	d.command("abort") // which leaves the job running, and its result to come
	open()
	m.next().has(1, waited.output).endTurn()
	waited.awaitConsumed()

	once := func(flags ...string) *process {
		return s.spawnProgram(d.program[0], append(flags, "--provider", "scripted", "--model", "scripted", "-p", "go on")...)
	}
	first := once()
	m.next().call(left.start)
	m.next("running").endTurn()
	equal(t, first.exitStatus(), 0)
	left.finish()
	second := once("--continue")
	m.next().has(1, left.output).endTurn()
	equal(t, second.exitStatus(), 0)
	left.awaitConsumed()
}

func TestAgentPiWithoutItsShell(t *testing.T) {
	s, d := piStage(t, forUser, "--no-builtin-tools")
	d.prompt("start a job")
	s.model.next().call(s.gatedJob().start)
	s.model.next("The bash tool is off")
}
