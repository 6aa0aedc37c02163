package artifact

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestReusedFolderBringsNothingAlong(t *testing.T) {
	var f Folders
	dir := t.TempDir()
	first, second := filepath.Join(dir, "first"), filepath.Join(dir, "second")
	f.Make(first)
	if !f.reclaim(first) {
		t.Fatal("an empty folder was not taken back")
	}
	late := os.WriteFile(filepath.Join(first, "late.png"), nil, 0o600)
	f.Make(second)
	entries, err := os.ReadDir(second)
	if _, gone := os.Stat(first); errors.Join(late, err) != nil || len(entries) > 0 || gone == nil {
		t.Fatalf("the second job finds %v (%v, %v)", entries, late, err)
	}
	if err := os.WriteFile(filepath.Join(second, ".hidden"), nil, 0o600); err != nil || f.reclaim(second) {
		t.Fatalf("a folder with a file was taken back (%v)", err)
	}
}
