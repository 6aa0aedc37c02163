package worktree

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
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

// applyConfined applies a patch as a harness's tool does, and runs script beside the tree during the check.
func (p *testPatch) applyConfined(t *testing.T, repo, script string) error {
	ctx := protocol.WithWriteCheck(protocol.WithPrivateDir(t.Context(), t.TempDir()), func([]string) error {
		sh(t, filepath.Dir(repo), script)
		return nil
	})
	_, err := Apply(ctx, repo, bytes.NewReader(p.text.Bytes()), bytes.NewReader(p.originals.Bytes()))
	return err
}

func TestConfinedApplyMakesEveryKindOfChange(t *testing.T) {
	t.Parallel()
	repo := newRepo(t, "mkdir -p gone/deep folder/empty; echo 1 | tee edited run file link gone/deep/a >folder/a; seq 30 >old")
	job := newRig(t).start(repo)
	job.run("echo 2 >>edited; chmod +x run; mv old new; rm -r gone folder file link; echo 3 >folder; mkdir -p file/sub; echo 4 >file/sub/a; ln -s /nowhere link")
	check(t, job.patch().applyConfined(t, repo, "true"))
	wantSame(t, "after apply", contents(t, repo, false), contents(t, job.Dir, false))
	sh(t, repo, "test ! -e gone")
}

func TestConfinedApplyWritesNothingInATreeThatChangedDuringTheCheck(t *testing.T) {
	t.Parallel()
	for _, script := range []string{"mv repo moved; ln -s outside repo", "ln -s ../outside repo/sub", "mkdir repo/sub; echo mine >repo/sub/new"} {
		repo := newRepo(t, "mkdir ../outside")
		job := newRig(t).start(repo)
		job.run("mkdir sub; echo job >sub/new")
		if err := job.patch().applyConfined(t, repo, script); !codec.PermissionDenied.Is(err) {
			t.Errorf("after %q: %v", script, err)
		}
		if written := sh(t, filepath.Dir(repo), "ls outside"); written != "" {
			t.Errorf("after %q, %s was written outside the tree", script, written)
		}
	}
}
