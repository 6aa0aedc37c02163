package worktree

import (
	"os"
	"os/exec"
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
