package worktree

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

func TestSnapshotHasOnlyTheFilesThatWereChecked(t *testing.T) {
	dir := t.TempDir()
	inDir(t, dir, "git init -q; echo .env >.gitignore; touch .env")
	listing, err := List(t.Context(), dir, os.Environ())
	if err != nil || len(listing.Paths) != 1 {
		t.Fatal(listing, err)
	}
	inDir(t, dir, ": >.gitignore")
	_, err = new(Bases).Snapshot(t.Context(), Source{Dir: dir, Env: os.Environ(), Checked: []string{listing.Digest}})
	if !codec.PermissionDenied.Is(err) {
		t.Errorf("a file that was ignored during the check gave %v", err)
	}
}

func inDir(t *testing.T, dir, script string) {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

// A repository's settings can name a program that fetches a missing object.
func TestListingFilesRunsNothingOfTheRepositorys(t *testing.T) {
	dir := t.TempDir()
	inDir(t, dir, `git init -q; mkdir sub; echo a >sub/a; git add -A
		git -c user.name=T -c user.email=t@example.com commit -qm first
		rm -f .git/objects/$(git rev-parse HEAD:sub | sed 's,..,&/,')
		git config remote.origin.url "$PWD"; git config remote.origin.promisor true
		git config remote.origin.uploadpack "touch $PWD/ran; false"`)
	if _, err := List(t.Context(), dir, os.Environ()); err == nil {
		t.Error("a commit with a missing tree was listed")
	}
	if _, err := os.Stat(dir + "/ran"); err == nil {
		t.Error("git ran the repository's program")
	}
}

// swapAtRead makes file a FIFO with the same content, which stops whoever reads it. Meanwhile
// it runs script in dir. The function that it returns waits for that.
func swapAtRead(t *testing.T, file, dir, script string) (wait func()) {
	t.Helper()
	content, err := os.ReadFile(file)
	check(t, errors.Join(err, os.Remove(file), syscall.Mkfifo(file, 0o600)))
	done := make(chan error)
	go func() {
		fifo, err := os.OpenFile(file, os.O_WRONLY, 0)
		if err == nil {
			cmd := exec.Command("sh", "-ec", script)
			cmd.Dir = dir
			swapErr := cmd.Run()
			_, err = fifo.Write(content)
			err = errors.Join(swapErr, err, fifo.Close())
		}
		done <- err
	}()
	return func() { check(t, <-done) }
}

func checkedSource(t *testing.T, repo string) Source {
	t.Helper()
	listing, err := List(t.Context(), repo, userEnv())
	check(t, err)
	src := source(repo)
	src.Checked = []string{listing.Digest}
	return src
}

func TestSnapshotFollowsNoLinkThatComesAfterTheCheck(t *testing.T) {
	t.Parallel()
	for name, swap := range map[string]string{
		"the tree": "mv repo moved; ln -s private repo",
		"a folder": "rm -r repo/sub; ln -s ../private/sub repo/sub",
	} {
		repo := newRepo(t, "mkdir -p sub ../private/sub; echo public >sub/a; echo private >../private/sub/a")
		bases := newBases(t)
		first, err := bases.Snapshot(t.Context(), source(repo))
		check(t, err)
		first.Close()
		// A base's origin is read after the names have been compared with those that were checked.
		wait := swapAtRead(t, first.Base.File("origin"), filepath.Dir(repo), swap)
		_, err = bases.Snapshot(t.Context(), checkedSource(t, repo))
		wait()
		if !codec.PermissionDenied.Is(err) {
			t.Errorf("a link in place of %s gave %v", name, err)
		}
	}
}

func TestDiffFollowsNoLinkThatComesAfterTheCheck(t *testing.T) {
	t.Parallel()
	job := newRig(t).start(newRepo(t, "echo public >a"))
	job.Confined = true
	wait := swapAtRead(t, job.stateFile("baseline"), filepath.Dir(job.Dir), "mkdir private; echo private >private/a; mv work moved; ln -s private work")
	_, err := job.Diff(t.Context())
	wait()
	if !codec.PermissionDenied.Is(err) {
		t.Errorf("a link in place of the checkout gave %v", err)
	}
}

func TestConfinedTreeIsRecordedAsGitRecordsIt(t *testing.T) {
	t.Parallel()
	const files = `mkdir -p d/e; echo a >d/e/a; echo b >d/b; : >empty; printf '\0x' >'new
line'; echo x >run; chmod +x run; ln -s /nowhere link; ln -s d folder-link; echo x >d/.GIT`
	for _, script := range []string{"true", files, "rm -r .git; git init -q --object-format=sha256; " + files} {
		repo := newRepo(t, script)
		bases := newBases(t)
		var trees []string
		for _, src := range []Source{checkedSource(t, repo), source(repo), checkedSource(t, repo)} {
			snapshot, err := bases.Snapshot(t.Context(), src)
			check(t, err)
			trees = append(trees, snapshot.Manifest.Tree)
			snapshot.Close()
		}
		if len(slices.Compact(trees)) != 1 {
			t.Errorf("after %q the trees differ: %q", script, trees)
		}
	}

	job := newRig(t).start(newRepo(t, "echo 1 >edited; echo 2 >gone; echo 3 >same"))
	job.run("echo more >>edited; rm gone; " + files)
	job.Confined = true
	got := job.patch().text.String()
	job.Confined = false
	if want := job.patch().text.String(); got != want {
		t.Errorf("the patch is\n%s\nwant\n%s", got, want)
	}
}
