package integration

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

// Ctrl-C, and a harness's timeout, signal the whole process group of a command.
func TestApplyFinishesWhenItsProcessGroupIsKilled(t *testing.T) {
	w := newWorld(t)
	repo := w.path("repo")
	check(t, w.command(t.Context(), "git", "init", "-q", repo).Run())
	id := w.finished("echo new >file", "--worktree", "--working_dir", repo)

	// This git kills the group that its parent leads, just as it is about to write.
	realGit, err := exec.LookPath("git")
	check(t, err)
	check(t, os.Mkdir(w.path("bin"), 0o700))
	script := fmt.Sprintf("#!/bin/bash\n[ \"$1 $2\" = 'read-tree -m' ] && kill -KILL -- -$PPID && sleep 1\nexec '%s' \"$@\"\n", realGit)
	check(t, os.Chmod(w.write("bin/git", []byte(script)), 0o700))
	killed := w.with("PATH="+w.path("bin")+":"+os.Getenv("PATH"), "TMPDIR="+w.dir).command(t.Context(), w.program, "apply", id)
	killed.Dir = repo
	killed.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	contains(t, fmt.Sprint(killed.Run()), "killed")

	// A second apply waits for the first one's git, and so finds nothing to do.
	again := w.command(t.Context(), w.program, "apply", id)
	again.Dir = repo
	out, err := again.Output()
	check(t, err)
	equal(t, decode[codec.ApplyReply](t, string(out)).Files, []string{})
	equal(t, readFile(t, repo+"/file"), "new\n")
}
