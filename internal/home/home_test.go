package home

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/internal/service"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newHome(t *testing.T) Home { return Home(filepath.Join(t.TempDir(), "new", "home")) }

func TestSessionsArePrivateAndKeptApartByCase(t *testing.T) {
	h := newHome(t)
	var dirs []string
	for _, name := range []string{"Alice", "alice"} {
		s, err := h.Create(name)
		check(t, err)
		stat, err := os.Stat(string(s))
		check(t, err)
		if s.Name() != name || stat.Mode().Perm() != 0o700 || !slices.Contains(h.Sessions(), s) {
			t.Errorf("%s has the name %q and the mode %v", s, s.Name(), stat.Mode())
		}
		dirs = append(dirs, string(s))
	}
	if strings.EqualFold(dirs[0], dirs[1]) {
		t.Errorf("%q differ only in case", dirs)
	}
}

func TestUnusableHomeIsRefused(t *testing.T) {
	for want, spoil := range map[string]func(dir string) error{
		"upgrade":         func(dir string) error { return os.WriteFile(dir+"/format", []byte("2\n"), 0o600) },
		"is damaged":      func(dir string) error { return os.WriteFile(dir+"/format", []byte("what"), 0o600) },
		"is shared":       func(dir string) error { return os.Chmod(dir, 0o777) },
		"is not jobcar's": func(dir string) error { return os.WriteFile(dir+"/sessions", nil, 0o600) },
	} {
		h := newHome(t)
		check(t, MakeDir(string(h)))
		check(t, spoil(string(h)))
		if err := h.Prepare(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestSessionInUseIsNotRemoved(t *testing.T) {
	h := newHome(t)
	s, err := h.Create("busy")
	check(t, err)
	held, err := service.Lock(t.Context(), s.Sidecar().Path("launch"))
	check(t, err)
	check(t, h.RemoveSession(s))
	if s.Name() != "busy" {
		t.Error("it was removed while its sidecar was starting")
	}
	check(t, held.Close())
	check(t, h.RemoveSession(s))
	if _, err := os.Stat(string(s)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("it is still there: %v", err)
	}
}

func TestWriteFileReplacesAndLeavesNothingElse(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	check(t, os.WriteFile(path, []byte("old and longer"), 0o644))
	check(t, WriteFile(path, []byte("new")))
	check(t, os.Mkdir(dir+"/folder", 0o700))
	if WriteFile(dir+"/folder", []byte("new")) == nil {
		t.Error("a folder was replaced")
	}
	text, err := os.ReadFile(path)
	check(t, err)
	stat, err := os.Stat(path)
	check(t, err)
	entries, err := os.ReadDir(dir)
	check(t, err)
	if string(text) != "new" || stat.Mode().Perm() != 0o600 || len(entries) != 2 {
		t.Errorf("got %q with the mode %v, among %v", text, stat.Mode(), entries)
	}
}
