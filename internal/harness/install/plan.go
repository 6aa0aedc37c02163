package install

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
)

// Change is what installing or uninstalling does to one file.
type Change struct {
	Path   string `json:"path"`
	Action string `json:"action"` // create, update, delete or none
	text   []byte
	linkTo string // if it is set, the file is a symbolic link to this path
}

const unchanged = "none"

// Changes reports whether there is anything to do.
func (c Change) Changes() bool { return c.Action != unchanged }

// Plan is a list of changes that have not been made yet.
type Plan []Change

// Install plans to put the adapter in, or bring it up to date.
func (a Adapter) Install(c Command) (Plan, error) {
	plan, err := a.plan(func(e editor, text []byte) ([]byte, error) { return e.add(text, c) })
	if err != nil {
		return nil, err
	}
	tracked, err := a.trackedChanges(plan)
	if len(tracked) > 0 {
		return nil, codec.InvalidArgument.Errorf("%s is tracked by Git, so --local cannot change it; use `jobcar install %s --user`; nothing was changed", tracked[0].Path, a.Harness)
	}
	for _, change := range plan {
		if rule := a.Scope.Repository.keepingRule(change.Path); rule != "" && change.Changes() {
			return nil, codec.InvalidArgument.Errorf("%s keeps Git from ignoring %s; use `jobcar install %s --user`; nothing was changed", rule, change.Path, a.Harness)
		}
	}
	return plan, err
}

// Uninstall plans to take the adapter out. In a local scope, it leaves what Git tracks.
func (a Adapter) Uninstall() (Plan, error) {
	plan, err := a.plan(editor.remove)
	if err != nil {
		return nil, err
	}
	tracked, err := a.trackedChanges(plan)
	for _, change := range tracked {
		change.Action = unchanged
	}
	return plan, err
}

// trackedChanges returns the changes that a local adapter must not make.
func (a Adapter) trackedChanges(plan Plan) (found []*Change, _ error) {
	for i, change := range plan {
		if !change.Changes() {
			continue
		}
		tracked, err := a.Scope.Repository.tracks(change.Path)
		if err != nil {
			return nil, err
		}
		if tracked {
			found = append(found, &plan[i])
		}
	}
	return found, nil
}

// Without returns the adapter without the files that it has in common with another.
func (a Adapter) Without(other Adapter) Adapter {
	a.Files = slices.DeleteFunc(slices.Clone(a.Files), func(own File) bool {
		return slices.ContainsFunc(other.Files, func(theirs File) bool { return resolve(theirs.path) == resolve(own.path) })
	})
	return a
}

var byteOrderMark = []byte("\ufeff")

func (a Adapter) plan(edit func(editor, []byte) ([]byte, error)) (plan Plan, _ error) {
	if err := a.checkNotShared(); err != nil {
		return nil, err
	}
	for _, p := range a.Files {
		file, err := os.ReadFile(p.path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, codec.InvalidArgument.Errorf("%v; nothing was changed", err)
		}
		change := Change{Path: p.path, Action: "update"}
		exists := err == nil
		old, hasBOM := bytes.CutPrefix(file, byteOrderMark)
		change.text, err = edit(p.editor, old)
		switch {
		case err != nil:
			return nil, codec.InvalidArgument.Errorf("%s: %v; nothing was changed", p.path, err)
		case bytes.Equal(change.text, old):
			change.Action = unchanged
		case !exists:
			change.Action = "create"
		case len(change.text) == 0 && !isLink(p.path):
			change.Action = "delete"
		case len(change.text) == 0 && filepath.Ext(p.path) == ".json":
			change.text = []byte("{}\n")
		case hasBOM:
			change.text = slices.Concat(byteOrderMark, change.text)
		}
		plan = append(plan, change)
	}
	return plan, nil
}

// Apply makes the changes. Each file is replaced atomically.
func (p Plan) Apply(s Scope) error {
	for _, change := range p {
		var err error
		switch {
		case !change.Changes():
		case change.linkTo != "":
			err = replaceLink(change.Path, change.linkTo)
		case change.Action == "delete":
			err = os.Remove(change.Path)
			removeEmptyDirs(filepath.Dir(change.Path), s.Dir)
		default:
			err = replace(change.Path, change.text, s)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// removeEmptyDirs removes dir and its parents below root, up to the first that is not empty.
func removeEmptyDirs(dir, root string) {
	for strings.HasPrefix(dir, root+"/") && !isLink(dir) {
		if os.Remove(dir) != nil {
			return
		}
		dir = filepath.Dir(dir)
	}
}

func isLink(path string) bool {
	_, err := os.Readlink(path)
	return err == nil
}

// replace writes a file and keeps its mode. It follows a symbolic link, such as one
// into the user's dotfiles.
func replace(path string, text []byte, s Scope) error {
	mode := fs.FileMode(0o644)
	if s.User || s.Local { // harnesses keep secrets in these
		mode = 0o600
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if stat, err := os.Stat(path); err == nil {
		mode = stat.Mode().Perm()
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := home.WriteFile(path, text); err != nil {
		return err
	}
	return os.Chmod(path, mode)
}

// Present reports whether any part of the adapter is installed.
func (a Adapter) Present() bool {
	return a.checkNotShared() == nil && slices.ContainsFunc(a.Files, func(p File) bool {
		text := p.text()
		rest, err := p.remove(text)
		if err != nil {
			return bytes.Contains(text, []byte(ServerName))
		}
		return !bytes.Equal(rest, text)
	})
}

// Check returns the path of the program that an installed adapter runs, or an error
// that says what is wrong with the adapter.
func (a Adapter) Check() (program string, err error) {
	first := a.Files[0]
	c := first.command(first.text())
	if c == nil { // the plan below will say what is wrong with that file
		c = Command{Program}
	}
	plan, err := a.Install(c)
	if err != nil {
		return "", err
	}
	for _, change := range plan {
		if change.Changes() {
			return "", fmt.Errorf("%s is missing, incomplete, or from another version of jobcar", change.Path)
		}
	}
	if c[0] == Program {
		return FindProgram()
	}
	return exec.LookPath(c[0])
}
