package integration

import (
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

// showState prints what a process has from its parent.
const showState = `umask; ulimit -Sa; ulimit -Ha; show-inherited`

// afterSetup returns a world whose commands run after the given shell code, and with that much more nice.
func (w *world) afterSetup(setup, nice string) *world {
	other := *w
	other.within = []string{"bash", "-c", setup + `; exec nice -n ` + nice + ` "$@"`, "bash"}
	return &other
}

// ownState returns what showState prints in the caller's own shell.
func (w *world) ownState() string {
	w.t.Helper()
	output, err := w.command(w.t.Context(), "bash", "-c", showState).Output()
	check(w.t, err)
	return string(output)
}

func TestJobHasItsOwnCallersState(t *testing.T) {
	w := newWorld(t, "JOBCAR_MAX_JOBS=2")
	first := w.afterSetup("umask 000; ulimit -n 200", "5")
	running := w.gate()
	undisturbed := first.start(running.wait())
	finish := running.reached()
	callers := []*world{
		first,
		w.afterSetup("umask 077", "0"),
		w.afterSetup("umask 027; ulimit -Sn 150; ulimit -Ss 4096; trap '' HUP", "0"),
		w.afterSetup("umask 002; ulimit -n 100; ulimit -t 900; ulimit -Sf 100000", "9"),
	}
	for _, caller := range callers {
		_, output := caller.foreground(showState)
		equal(t, output, caller.ownState())
	}

	d := callers[1].daemon(showState+"; echo up; read line", "--ready_log", "^up")
	w.awaitLine(d.ID, "^up", 1)
	callers[2].ok("daemon", "restart", d.ID) // it keeps what it had
	w.awaitLine(d.ID, "^up", 2)
	equal(t, w.ok("logs", d.ID), strings.Repeat(callers[1].ownState()+"up\n", 2))

	full := w.gate()
	w.start(full.wait())
	var queued []string
	for _, caller := range callers {
		queued = append(queued, caller.start(showState))
	}
	w.kill("sidecar")
	full.open()
	for i, id := range queued {
		equal(t, *reply[codec.WaitReply](w, "wait", id).OutputTail, callers[i].ownState())
	}
	finish()
	equal(t, reply[codec.WaitReply](w, "wait", undisturbed).Job.Status, codec.Completed)
}

func TestUnattendedJobWaitsForNoEditor(t *testing.T) {
	const hangs = "sleep 600 #"
	w := newWorld(t, "EDITOR="+hangs, "VISUAL="+hangs, "GIT_EDITOR="+hangs, "PAGER="+hangs, "TERM=xterm")
	job, output := w.foreground(`set -e; exec 2>&1; git init -q repo; cd repo
		git config user.name tester; git config user.email tester@example.com
		git config core.editor "`+hangs+`"; git config sequence.editor "`+hangs+`"
		commit() { echo $1 >file; git add file; git commit -qm $1; }
		commit base; git branch other; commit ours; git branch ours; git checkout -q other; commit theirs
		git rebase ours || true; echo both >file; git add file; git rebase --continue
		git rebase -i HEAD~1; sh -c "$EDITOR file"; sh -c "$PAGER file"
		git -c core.editor='echo reworded >' commit -q --amend; git log -1 --format=subject:%s`, "--max_duration_ms", "60000")
	equal(t, job.Status, codec.Completed)
	contains(t, output, "subject:reworded")

	_, output = w.foreground(`printf %s "$EDITOR"`, "--env", "EDITOR=mine")
	equal(t, output, "mine")
	_, output = w.foreground(`printf %s "$EDITOR"`, "--pty")
	equal(t, strings.TrimSpace(output), hangs)
}
