//go:build harnesses && !race

package integration

import (
	"strings"
	"testing"
)

// TestAgentShellActsAsItsConversation starts jobs with the CLI from each plugin harness's
// own shell tool. The harness is itself started from the shell of another.
func TestAgentShellActsAsItsConversation(t *testing.T) {
	outer := []string{"CLAUDE_CODE_SESSION_ID=outer", "PI_SESSION_ID=outer", "JOBCAR_CONVERSATION=opencode:outer"}
	inside := func(s *stage) *stage {
		s.world = s.with(outer...)
		return s
	}
	for name, start := range map[string]func(*testing.T) (*stage, driver){
		"pi": func(t *testing.T) (*stage, driver) {
			s := inside(newPiStage(t, forProject))
			return s, s.startPi()
		},
		"oh-my-pi": func(t *testing.T) (*stage, driver) {
			s := inside(newOhMyPiStage(t, forProject, nil))
			return s, s.startOhMyPi()
		},
		"opencode": func(t *testing.T) (*stage, driver) {
			s := inside(newOpencodeStage(t, forProject, nil))
			return s, s.startOpencode()
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, d := start(t)
			var sessions []string
			for range 2 {
				e := s.gatedJob()
				d.prompt("start a job from the shell")
				s.model.next().call(e.fromShell())
				s.model.next("running").endTurn()
				d.awaitIdle()
				e.open()
				s.model.next().has(1, e.output).endTurn()
				d.awaitIdle()
				e.awaitConsumed()
				owner, _ := e.job()
				sessions = append(sessions, owner.session)
				d.newConversation()
			}
			if sessions[0] == sessions[1] || !strings.HasPrefix(sessions[0], name+"-") || strings.Contains(sessions[0], "outer") {
				t.Fatalf("the two conversations were %q", sessions)
			}
		})
	}
}

// fromShell is the call of the bash tool that starts the job.
func (e gatedJob) fromShell() toolCall {
	e.stage.write("job.sh", e.start.args["command"])
	return bashCall("jobcar start --background --description errand 'sh job.sh'")
}

// TestAgentOhMyPiSubagentShell has a subagent, whose shell has the same environment as its parent's.
func TestAgentOhMyPiSubagentShell(t *testing.T) {
	s, d := ohMyPiStage(t, forProject)
	const order = "hand this to a subagent"
	m := s.model
	e := s.gatedJob()
	ofSubagent := func(body string) bool { return !strings.Contains(body, order) }
	d.prompt(order)
	m.next().call(bashCall("jobcar list"))
	m.next().call(toolCall{"task", object{"context": "errands", "tasks": []object{{"agent": "task", "task": "run an errand"}}}})
	m.nextThat(ofSubagent).call(e.fromShell())
	q := m.nextThat(ofSubagent)
	e.finish()
	q.call(toolCall{"jobcar_job_list", object{}})
	m.nextThat(ofSubagent).has(1, e.output).call(toolCall{"yield", object{"data": "done"}})
	m.next(order).has(0, e.output).call(toolCall{"jobcar_job_list", object{}})
	m.next(order, `\"total\":0`).has(0, e.output)
}
