package worktree

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestApplyMergesWithLaterEdits(t *testing.T) {
	t.Parallel()
	// The job starts from edits that were never committed, so only the patch has those versions.
	repo := newRepo(t, "mkdir sub; seq 20 >a; seq 30 60 >old; echo x >run"+commitAll+"echo 21 >>a")
	job := newRig(t).start(repo)
	job.run("{ echo job; seq 2 21; } >a; mv old new; chmod +x run")
	sh(t, repo, "{ seq 2; echo mine; seq 4 21; } >a; echo 61 >>old; echo y >>run; echo u >u")
	job.patch().apply(t, repo+"/sub")
	want := newRepo(t, `{ echo job; echo 2; echo mine; seq 4 21; } >a; seq 30 61 >new; printf 'x\ny\n' >run; chmod +x run; echo u >u`)
	wantSame(t, "merged", contents(t, repo, false), contents(t, want, false))
}

func TestConflictsAreNamedAndChangeNothing(t *testing.T) {
	t.Parallel()
	repo := newRepo(t, `echo 1 >both; echo 2 >deleted; echo 3 >edited; printf '\0' >bin; echo 4 >fine; mkdir dir ../outside; echo 5 >dir/f; echo secret >.gitignore`+commitAll)
	job := newRig(t).start(repo)
	job.run("for f in both deleted bin fine dir/f dir/new added folder secret; do echo $f >>$f; done; rm edited; git add -f secret")
	sh(t, repo, "for f in both edited bin added secret; do echo mine >>$f; done; rm deleted; mv dir/f ../outside; rmdir dir; ln -s ../outside dir; mkdir folder; echo m >folder/m")
	before := contents(t, filepath.Dir(repo), true)
	applied := job.patch().apply(t, repo)
	if got, want := strings.Join(applied.Conflicts, " "), "added bin both deleted dir/f dir/new edited folder secret"; got != want {
		t.Errorf("conflicts: %s, want %s", got, want)
	}
	wantSame(t, "after the conflict", contents(t, filepath.Dir(repo), true), before)
}

func TestApplyWritesOnlyInTheTree(t *testing.T) {
	t.Parallel()
	repo := newRepo(t, "rm -r .git; git init -q --separate-git-dir=store; echo store >.gitignore")
	patch := newRig(t).start(repo).patch()
	before := contents(t, filepath.Dir(repo), true)
	const newFile = "diff --git a/%[1]s b/%[1]s\nnew file mode %[2]s\n--- /dev/null\n+++ b/%[1]s\n@@ -0,0 +1 @@\n+..\n\\ No newline at end of file\n"
	for _, name := range []string{"../x", "a/../../x", ".git/config", "sub/.GIT/config", "store/hooks/x", "link/x"} {
		patch.text.Reset()
		fmt.Fprintf(&patch.text, newFile, "link", "120000")
		fmt.Fprintf(&patch.text, newFile, name, modeFile)
		if _, err := patch.tryApply(t, repo); err == nil {
			t.Errorf("a patch of %s was applied", name)
		}
	}
	wantSame(t, "after the refusals", contents(t, filepath.Dir(repo), true), before)
}

func TestDiffDoesNotFollowAReplacedCheckout(t *testing.T) {
	t.Parallel()
	job := newRig(t).start(newRepo(t, "echo a >a"))
	check(t, os.RemoveAll(job.Dir))
	check(t, os.Symlink(t.TempDir(), job.Dir))
	if _, err := job.Diff(t.Context()); err == nil {
		t.Error("the link was followed")
	}
}
