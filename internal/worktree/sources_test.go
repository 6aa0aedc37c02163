package worktree

import (
	"os"
	"os/exec"
	"testing"
)

// A repository's settings can name a program that fetches a missing object.
func TestListingFilesRunsNothingOfTheRepositorys(t *testing.T) {
	dir := t.TempDir()
	setUp := exec.Command("sh", "-ec", `git init -q; mkdir sub; echo a >sub/a; git add -A
		git -c user.name=T -c user.email=t@example.com commit -qm first
		rm -f .git/objects/$(git rev-parse HEAD:sub | sed 's,..,&/,')
		git config remote.origin.url "$PWD"; git config remote.origin.promisor true
		git config remote.origin.uploadpack "touch $PWD/ran; false"`)
	setUp.Dir = dir
	if out, err := setUp.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	if _, err := Files(t.Context(), dir, os.Environ()); err == nil {
		t.Error("a commit with a missing tree was listed")
	}
	if _, err := os.Stat(dir + "/ran"); err == nil {
		t.Error("git ran the repository's program")
	}
}
