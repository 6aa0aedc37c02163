package integration

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

// shellOutput runs a script in the world's directory, and returns its output.
func (w *world) shellOutput(script string) string {
	w.t.Helper()
	out, err := w.command(w.t.Context(), "bash", "-ec", script).CombinedOutput()
	if err != nil {
		w.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

// inRepo makes a repository, commits what script has put there, and returns the world as seen from it.
func (w *world) inRepo(script string) *world {
	w.t.Helper()
	repo := w.inDir(w.t.TempDir())
	repo.shellOutput("git init -q -b main\n" + script + "\ngit add -A; git -c user.name=Tester -c user.email=tester@example.com commit -qm first")
	return repo
}

// inDir returns the world with another working directory.
func (w *world) inDir(dir string) *world {
	moved := *w
	moved.dir = dir
	return &moved
}

func cachedBases(w *world) []string {
	bases, err := filepath.Glob(w.home + "/sessions/*/bases/*")
	check(w.t, err)
	return bases
}

func TestWorktreeJobReturnsAPatchHoweverItEnds(t *testing.T) {
	w := newWorld(t).inRepo("mkdir sub; echo one >sub/a; echo ignored >.gitignore")
	w.shellOutput("echo two >>sub/a; echo u >untracked; echo i >ignored")
	sub := w.inDir(w.path("sub"))

	// The variable is what a git hook would pass on.
	failed := sub.with("GIT_DIR="+w.path(".git")).start(`ls ..; cat a; printf 'caf\xe9\n' >>a; git commit -qam mine; exit 3`, "--worktree")
	batch := w.receives(failed)
	equal(t, batch.Results[0].Result, "sub\nuntracked\none\ntwo\n")
	equal(t, *batch.Results[0].Patch, codec.Patch{Files: 1, Insertions: 1})
	contains(t, batch.Message.Content.Text, "Patch: 1 file changed, +1 -0", "patch://"+failed, "jobcar apply "+failed)
	contains(t, w.ok("read", "patch://"+failed), "+++ b/sub/a\n", "+caf\xe9\n")
	equal(t, w.shellOutput("git log --format=%s; git status --porcelain"), "first\n M sub/a\n?? untracked\n")
	equal(t, reply[codec.ApplyReply](sub, "apply", failed).Files, []string{"sub/a"})
	equal(t, readFile(t, w.path("sub/a")), "one\ntwo\ncaf\xe9\n")

	g := w.inDir(t.TempDir()).gate()
	stopped := w.start("echo job >untracked; echo new >new; "+g.wait(), "--worktree")
	defer g.reached()()
	w.ok("stop", stopped)
	w.shellOutput("echo mine >untracked")
	w.fails(codec.InvalidArgument, `"untracked"`, "apply", stopped)
	equal(t, w.shellOutput("cat untracked; ls"), "mine\nignored\nsub\nuntracked\n")

	unchanged := w.finished("true", "--worktree")
	contains(t, w.ok("result", unchanged), `"patch":null`)
	w.fails(codec.NotFound, "changed nothing", "apply", unchanged)
	w.inDir(t.TempDir()).fails(codec.InvalidArgument, "not in a git repository", "start", "true", "--worktree")

	checkout := w.get(unchanged).WorkingDir
	eventually(t, "the checkout is removed", func() bool {
		_, err := os.Stat(checkout)
		return errors.Is(err, os.ErrNotExist)
	})
	for _, id := range []string{failed, stopped, unchanged} {
		equal(t, len(cachedBases(w)), 1)
		w.ok("forget", id)
	}
	equal(t, len(cachedBases(w)), 0)
}

func TestWorktreeSurvivesTheSidecarsDeath(t *testing.T) {
	for _, point := range []fault.Point{fault.JobPrepared, fault.EndReceived} {
		t.Run(string(point), func(t *testing.T) {
			w := newWorld(t)
			repo := w.inRepo("echo one >a")
			w.ok("up")
			w.arm(point)
			id := repo.start("echo two >>a", "--worktree")
			equal(t, *w.receives(id).Results[0].Patch, codec.Patch{Files: 1, Insertions: 1})
			equal(t, w.fired(point), true)
			repo.ok("apply", id)
			equal(t, readFile(t, repo.path("a")), "one\ntwo\n")
		})
	}
}

func TestWorktreeOnARunnerSendsItsBaseOnce(t *testing.T) {
	const size = 600_000
	f := newFleet(t)
	alice := f.member("alice").inRepo(fmt.Sprintf("head -c %d /dev/urandom >big", size))
	runner := f.member("runner")
	runner.ok("up", "--allow", "alice")
	operator := f.dial("operator")
	stored := func() uint64 { return streamInfo(t, operator, subjects.BodyStream).State.Bytes }

	var jobs []string
	for n := range 3 {
		alice.shellOutput(fmt.Sprintf("echo %d >>big", n))
		id := alice.start("cksum <big", "--worktree", "--on", "runner")
		equal(t, alice.receives(id).Results[0].Result, alice.shellOutput("cksum <big"))
		equal(t, stored() > size && stored() < size*11/10, true)
		jobs = append(jobs, id)
	}
	for _, id := range jobs {
		equal(t, len(cachedBases(runner)), 1)
		alice.ok("forget", id)
	}
	equal(t, len(cachedBases(runner))+len(cachedBases(alice)), 0)
	eventually(t, "the base has left the server", func() bool { return stored() < size/10 })
}

func TestWorktreeOverNATS(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice").inRepo("echo one >a")
	alice.ok("up")
	f.member("runner").ok("up", "--allow", "alice")
	conn := f.dial("alice")
	params := codec.StartParams{Command: "echo two >>a", Description: "edit", Worktree: true, WorkingDir: alice.dir}

	// A runner reads no repository of its own machine for another session.
	direct, err := client.OverNATS(conn, "runner", "alice")
	check(t, err)
	defer direct.Close()
	_, err = direct.Start(t.Context(), params)
	contains(t, fmt.Sprint(err), "your own session's sidecar")

	own, err := client.OverNATS(conn, "alice", "alice")
	check(t, err)
	defer own.Close()
	params.On = "runner"
	started, err := own.Start(t.Context(), params)
	check(t, err)
	alice.shellOutput("echo mine >>a")
	_, err = own.Apply(t.Context(), started.JobID, alice.dir)
	conflict, _ := errors.AsType[*client.ConflictError](err)
	equal(t, codec.OrZero(conflict).Files, []string{"a"})
	alice.shellOutput("git checkout -q a")
	_, err = own.Apply(t.Context(), started.JobID, alice.dir)
	check(t, err)
	equal(t, readFile(t, alice.path("a")), "one\ntwo\n")
}

func TestPatchesOutliveTheirRunnersAndTheHubsHome(t *testing.T) {
	const tasks = 20
	f := newFleet(t)
	hub := f.member("hub", "--submit", "agents").inRepo("seq 205 >shared")
	hub.shellOutput("echo uncommitted >>shared")
	// Each task changes a line of one file, and adds a file that is too large to travel with a result.
	const task = `echo "log of $1: $(tail -1 shared)"; sed -i.old "s/^${1}0$/task $1/" shared; rm shared.old; seq $1 20000 >new-$1`
	script := func(n int) string { return fmt.Sprintf("set -- %d; %s", n, task) }
	var jobs []string
	for n := 1; n <= tasks; n++ {
		jobs = append(jobs, hub.start(script(n), "--worktree", "--pool", "agents", "--type", "task", "--description", "edit"))
	}
	var runners []*world
	for _, name := range []string{"one", "two"} {
		runners = append(runners, f.member(name, "--serve", "agents"))
	}
	for _, runner := range runners {
		runner.ok("up", "--pool", "agents", "--pool_jobs", "1")
	}
	ranOn := map[string]bool{}
	for _, id := range jobs {
		hub.awaitEnd(id)
		ranOn[*hub.get(id).Runner] = true
	}
	equal(t, len(ranOn), 2)
	for _, machine := range append(runners, hub) {
		machine.loseMachine()
		check(t, os.RemoveAll(machine.home))
	}

	// The new machine's clone has never had the uncommitted version that the tasks started from.
	moved := f.member("hub", "--submit", "agents").inDir(t.TempDir())
	moved.shellOutput("git clone -q " + hub.dir + " .")
	want := moved.inDir(t.TempDir())
	want.shellOutput("seq 205 >shared")
	received := 0
	for received < tasks {
		for _, result := range moved.inbox("--wait_ms", "30000").Results {
			equal(t, result.Status, codec.Completed)
			equal(t, result.Patch.Files, 2)
			received++
		}
	}
	for i, id := range jobs {
		equal(t, moved.ok("logs", id), fmt.Sprintf("log of %d: uncommitted\n", i+1))
		moved.ok("apply", id)
		want.shellOutput(script(i + 1))
	}
	equal(t, moved.shellOutput("cksum *"), want.shellOutput("cksum *"))
	equal(t, strings.Count(readFile(t, moved.path("shared")), "task"), tasks)
	moved.inboxIsEmpty()
}

func TestGroupsJobsGetTheTreeAsItWasAtItsStart(t *testing.T) {
	w := newWorld(t)
	repo := w.inRepo("mkdir sub; echo before >sub/a")
	w.as("runner").ok("up", "--allow", "alice", "--pool", "agents")
	w.ok("up")
	const edit = "cat a; echo job >>a"
	jobs := w.jobsFile(edit, object{"command": edit, "on": "runner"}, edit, object{"command": edit, "pool": "agents"}, edit)
	// The next sidecar starts the later jobs, by when the first ones have changed the caller's tree.
	w.arm(fault.GroupHalfStarted)
	first := w.jobsFile(object{"command": "echo after >" + repo.path("sub/a")})
	check(t, os.WriteFile(jobs, []byte(readFile(t, first)+readFile(t, jobs)), 0o600))
	repo.startGroup("edits", jobs, "--worktree", "--working_dir", "sub")
	_, results := w.waitGroup("edits")
	var saw []string
	for _, result := range results {
		if result.Patch != nil {
			saw = append(saw, result.Result)
		}
	}
	equal(t, saw, slices.Repeat([]string{"before\n"}, 5))
	equal(t, w.fired(fault.GroupHalfStarted), true)
}

func TestEachAttemptGetsAFreshCheckout(t *testing.T) {
	w := newWorld(t)
	repo := w.inRepo("echo before >a")
	w.as("runner").ok("up", "--allow", "alice", "--pool", "agents")
	g := w.gate()
	earlier := w.start(g.wait())
	var jobs []string
	for _, place := range [][]string{nil, {"--on", "runner"}, {"--pool", "agents"}} {
		flags := append(place, "--worktree", "--after", earlier, "--max_attempts", "2", "--retry_on", "failed")
		jobs = append(jobs, repo.start(`echo attempt $JOBCAR_ATTEMPT >>a; cat a; test $JOBCAR_ATTEMPT = 2`, flags...))
	}
	repo.shellOutput("echo after >a")
	g.open()
	for _, id := range jobs {
		w.ok("wait", id, "--timeout", "80s", "--peek")
		equal(t, reply[codec.Result](w, "result", id).Result, "before\nattempt 2\n")
		lacks(t, w.ok("read", "patch://"+id), "attempt 1")
	}
}

func TestPatchOverItsLimitIsReported(t *testing.T) {
	w := newWorld(t).inRepo("echo one >a")
	w.ok("up", "--max_artifacts", "10KiB")
	id := w.start("seq 100000 >a", "--worktree")
	result := w.receives(id).Results[0]
	equal(t, result.Patch, nil)
	contains(t, result.Omitted, "its patch is missing", "max_artifacts")
	w.fails(codec.NotFound, "max_artifacts", "apply", id)
}

func TestPatchFromBeforeARestartIsNotCalledWhole(t *testing.T) {
	w := newWorld(t)
	g := w.gate()
	id := w.inRepo("echo one >a").start("echo two >>a; "+g.wait(), "--worktree")
	open := g.reached()
	w.shellOutput("for file in home/sessions/*/jobs/" + id + ".checkout/boot; do echo earlier >$file; done")
	open()
	result := w.receives(id).Results[0]
	equal(t, result.Patch.Files, 1)
	contains(t, result.Omitted, "restarted")
}

func TestResultNamesTheFilesThatGitRefuses(t *testing.T) {
	w := newWorld(t).inRepo("mkdir sub; echo one >sub/a")
	result := w.receives(w.start("echo x >sub/.GIT", "--worktree")).Results[0]
	equal(t, result.Patch, (*codec.Patch)(nil))
	contains(t, result.Omitted, `"sub/.GIT"`)
}

func TestApplyByAgentIDReturnsTheJobsID(t *testing.T) {
	w := newWorld(t).inRepo("echo one >a")
	id := w.finished("echo two >a", "--worktree", "--agent_id", "fixer")
	equal(t, reply[codec.ApplyReply](w, "apply", "fixer"), codec.ApplyReply{JobID: id, Files: []string{"a"}})
}
