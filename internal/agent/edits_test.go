package agent

import (
	"errors"
	"os"
	"strings"
	"testing"
)

func TestCheckEdit(t *testing.T) {
	top := t.TempDir()
	dir := top + "/entrance" // the agent's directory is itself reached through a link
	err := errors.Join(
		os.MkdirAll(top+"/project/src/deep", 0o700), os.Mkdir(top+"/project/.git", 0o700), os.MkdirAll(top+"/other/deep", 0o700),
		os.Symlink("project", dir), os.WriteFile(dir+"/file", nil, 0o600), os.WriteFile(top+"/other/file", nil, 0o600),
		os.Symlink("../other/deep", dir+"/out"), os.Symlink("src/deep", dir+"/in"), os.Symlink("../other/new", dir+"/dangling"),
		os.Symlink(".git", dir+"/innocent"), os.Symlink("src", dir+"/.codex"), os.Symlink("loop", dir+"/loop"), os.Link(top+"/other/file", dir+"/hard"),
	)
	if err != nil {
		t.Fatal(err)
	}
	const allowed = ""
	for path, want := range map[string]string{
		"file": allowed, "new/folder/file": allowed, "src/../file": allowed, "in/file": allowed, ".gitignore": allowed,
		dir + "/file": allowed, top + "/project/new": allowed,

		"../other/file": "outside", top + "/project-2/file": "outside", "~/file": "outside",
		"out/file": "outside", "out/../file": "outside", "in/../../file": "outside",
		"dangling": "link to nothing", "dangling/file": "link to nothing", "new/../out/file": "does not exist", "loop": "cannot be followed",
		".git/config": "settings", "src/.GIT/hooks/x": "settings", "innocent/config": "settings", ".codex/config.toml": "settings",
		".claude/settings.json": "settings", ".mcp.json": "settings",
		"hard": "hard link", "src": "folder", "": "folder",
	} {
		err := CheckEdit(dir, path)
		if (err == nil) != (want == allowed) || (err != nil && !strings.Contains(err.Error(), want)) {
			t.Errorf("%q: got %v, want %q", path, err, want)
		}
	}
}
