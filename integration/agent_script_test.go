//go:build harnesses && !race

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/agenttest"
	"github.com/jobcar/jobcar/internal/marshal"
)

func npmInstall(t *testing.T, packages ...string) string {
	t.Helper()
	modules, err := agenttest.NPMInstall(packages...)
	check(t, err)
	return modules
}

// onlyMatch returns the one file that a pattern matches, such as this platform's build of a program.
func onlyMatch(t *testing.T, pattern string) string {
	t.Helper()
	found, _ := filepath.Glob(pattern)
	if len(found) != 1 {
		t.Fatalf("%s matches %q", pattern, found)
	}
	return found[0]
}

// stage is a project with an adapter installed, a user who has nothing, and a model.
type stage struct {
	*world
	model *model
	// tools is what the harness puts before the name of each of jobcar's.
	tools string
	jobs  int
}

// scopes says where an adapter is installed.
type scopes int

const (
	forProject scopes = 1 << iota
	forUser
	forLocal
	forBoth = forProject | forUser
)

func newStage(w *world, harness string, where scopes, tools string, env ...string) *stage {
	w.t.Helper()
	node, err := exec.LookPath("node")
	check(w.t, err)
	check(w.t, os.MkdirAll(w.path("user/bin"), 0o700))
	check(w.t, os.Symlink(node, w.path("user/bin/node")))
	w = w.as("").with("HOME="+w.path("user"), "TMPDIR="+w.dir, "PATH="+binDir+":"+w.path("user/bin")+":/usr/bin:/bin", "DO_NOT_TRACK=1").with(env...)
	if where&forProject != 0 {
		w.ok("install", harness)
	}
	if where&forUser != 0 {
		w.ok("install", harness, "--user")
	}
	if where&forLocal != 0 {
		tooling(w.t, w.dir, nil, "git", "init", "--quiet")
		w.ok("install", harness, "--local")
	}
	// Whatever else a harness would fetch ends at the model server too.
	m := newModel(w.t)
	return &stage{world: w.with("HTTPS_PROXY="+m.url, "HTTP_PROXY="+m.url, "NO_PROXY=127.0.0.1"), model: m, tools: tools}
}

func (s *stage) write(name string, content any) {
	s.t.Helper()
	text, isText := content.(string)
	if !isText {
		text = string(marshal.JSON.Encode(content))
	}
	check(s.t, os.MkdirAll(filepath.Dir(s.path(name)), 0o700))
	check(s.t, os.WriteFile(s.path(name), []byte(text), 0o600))
}

// gatedJob is a background job that ends when the test says.
type gatedJob struct {
	gate
	stage *stage
	start toolCall
	// output is in its result, and in nothing else that the model sees.
	output, record string
}

func (s *stage) gatedJob() gatedJob {
	s.jobs++
	e := gatedJob{gate: s.gate(), stage: s, output: fmt.Sprintf("OUTPUT-%d-END", s.jobs), record: s.path(fmt.Sprint("job-", s.jobs))}
	command := fmt.Sprintf(`echo $JOBCAR_PARENT $JOBCAR_JOB_ID $PWD >%s; %s; printf 'OUTPUT-%%d-END' %d`, e.record, e.wait(), s.jobs)
	e.start = toolCall{s.tools + "job_start", object{"command": command, "description": "a test job", "background": true}}
	return e
}

// job returns the job's owner and id, once it has reached its gate.
func (e gatedJob) job() (owner *world, id string) {
	e.t.Helper()
	fields := strings.Fields(readFile(e.t, e.record))
	equal(e.t, fields[2], e.stage.dir)
	return e.stage.as(fields[0]), fields[1]
}

func (e gatedJob) finish() {
	e.t.Helper()
	e.open()
	owner, id := e.job()
	owner.awaitEnd(id)
}

func (e gatedJob) awaitConsumed() {
	e.t.Helper()
	owner, id := e.job()
	owner.awaitConsumed(id)
}

// driver plays the user of a harness.
type driver interface {
	prompt(text string)
	awaitIdle()
	compact()
	newConversation()
	// restart kills the harness, calls meanwhile, and resumes its nth conversation in a new one.
	restart(n int, meanwhile func())
}

// traits are where harnesses differ in the script.
type traits struct {
	wakesOnResume bool // else the result comes with the first prompt
	rollsOn       bool // it shows no rest before a result that is ready as a turn ends
	keepsOldOnes  bool // an earlier conversation stays live beside a new one
}

// play is the script that every adapter must pass. Each request that the model
// gets is accounted for, so a poll or a needless wake fails it.
func (s *stage) play(d driver, is traits) {
	m := s.model
	rest := func(q *question) {
		s.t.Helper()
		q.endTurn()
		d.awaitIdle()
	}
	begin := func(prompt string, jobs ...gatedJob) *question {
		s.t.Helper()
		d.prompt(prompt)
		var calls []toolCall
		for _, e := range jobs {
			calls = append(calls, e.start)
		}
		m.next(prompt).call(calls...)
		return m.next("running")
	}
	// serve starts a daemon of another session, which the next reminder must name.
	serve := func() (id string) {
		s.t.Helper()
		s.jobs++
		return s.as("neighbour").daemon(fmt.Sprintf("echo up %d; exec sleep 600", s.jobs), "--ready_log", "up").ID
	}
	resume := func(n int, e gatedJob, meanwhile func()) {
		s.t.Helper()
		daemon := serve()
		d.restart(n, meanwhile)
		if !is.wakesOnResume {
			d.prompt("I am back")
		}
		rest(m.next().has(1, e.output, daemon))
		e.awaitConsumed()
	}

	s.t.Log("a result wakes an idle agent")
	first := s.gatedJob()
	rest(begin("start one job", first))
	first.open()
	rest(m.next("has completed").has(1, first.output))
	first.awaitConsumed()

	s.t.Log("a watch wakes an idle agent, and the result still comes")
	watched := s.gatedJob()
	goesRed := s.gate()
	watched.start.args["command"] = fmt.Sprintf("%s; printf 'WENT-%%s\\n' RED; %s", goesRed.wait(), watched.start.args["command"])
	watched.start.args["notify_on"] = "^WENT"
	rest(begin("start a watched job", watched))
	goesRed.open()
	rest(m.next("Event matched").has(1, "WENT-RED").has(0, watched.output))
	watched.open()
	rest(m.next().has(1, watched.output))
	watched.awaitConsumed()

	s.t.Log("three that end together are one message")
	a := s.gatedJob()
	b := s.gatedJob()
	c := s.gatedJob()
	rest(begin("start three jobs", a, b, c))
	for _, open := range []func(){a.reached(), b.reached(), c.reached()} {
		open()
	}
	rest(m.next().has(1, "3 background jobs have completed", a.output, b.output, c.output, first.output))

	s.t.Log("a result comes during a turn, and a look in the inbox does not repeat it")
	during := s.gatedJob()
	during.start.args["command"] = fmt.Sprintf("seq 1000; %s; seq 1000", during.start.args["command"]) // no harness may cut it
	q := begin("start a job and go on", during)
	during.finish()
	q.call(toolCall{s.tools + "job_list", object{"limit": 1}})
	m.next().has(1, during.output).call(toolCall{s.tools + "inbox", object{}})
	rest(m.next().has(1, during.output))

	s.t.Log("a result comes as the turn ends")
	late := s.gatedJob()
	q = begin("start a job and finish", late)
	late.finish()
	q.endTurn()
	if !is.rollsOn {
		d.awaitIdle()
	}
	rest(m.next().has(1, late.output))

	s.t.Log("compaction keeps the conversation")
	kept := s.gatedJob()
	rest(begin("start a job before compacting", kept))
	daemon := serve()
	m.summarizing.Store(true)
	d.compact()
	m.summarizing.Store(false)
	kept.open()
	rest(m.next().has(1, kept.output, daemon))
	kept.awaitConsumed()

	s.t.Log("a new conversation gets nothing of the old one")
	old := s.gatedJob()
	down := s.gatedJob()
	rest(begin("start a job before leaving", old))
	d.newConversation()
	old.finish()
	if is.keepsOldOnes {
		m.next("start a job before leaving").has(1, old.output).endTurn()
		old.awaitConsumed()
	} else {
		owner, id := old.job()
		equal(s.t, owner.dead(), map[string]codec.Reason{id: codec.StaleEpoch})
	}
	rest(begin("start afresh", down).has(1, daemon).has(0, old.output, "start a job before leaving"))

	s.t.Log("a result that came while the harness was down comes on resume")
	resume(1, down, down.finish)
	again := s.gatedJob()
	rest(begin("start a last job", again).has(1, down.output).has(0, old.output))
	again.open()
	rest(m.next().has(1, again.output, down.output))
	again.awaitConsumed()

	if !is.keepsOldOnes {
		s.t.Log("the old conversation gets its own on resume")
		resume(0, old, func() {})
	}
	equal(s.t, len(m.aside)+len(m.asked), 0)
}
