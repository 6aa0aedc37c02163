package harness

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

// serverName is what a harness's settings call `jobcar mcp`.
const serverName = "jobcar"

// Command is how an adapter runs jobcar: the program, and any global flags.
type Command []string

func (c Command) serverArgs(h Harness) []string {
	return slices.Concat(c[1:], []string{"mcp", "--harness", string(h)})
}

// commandOf is the reverse of serverArgs. It returns nil for somebody else's server.
func commandOf(h Harness, program string, args []string) Command {
	at := slices.Index(args, "mcp")
	if at < 0 || !slices.Contains(args[at:], string(h)) {
		return nil
	}
	return slices.Concat([]string{program}, args[:at])
}

// part is one file of an adapter.
type part struct {
	path string
	editor
}

// editor puts jobcar's share into a file's text, and takes it out. No text means no file.
type editor interface {
	add(text []byte, c Command) ([]byte, error)
	remove(text []byte) ([]byte, error)
	// command returns the one that is installed, if this file says.
	command(text []byte) Command
}

// Change is what installing or uninstalling does to one file.
type Change struct {
	Path   string `json:"path"`
	Action string `json:"action"` // create, update, delete or none
	text   []byte
}

const unchanged = "none"

// Changes reports whether there is anything to do.
func (c Change) Changes() bool { return c.Action != unchanged }

// Plan is a list of changes, of which none has been made.
type Plan []Change

// Install plans to put the adapter in, or bring it up to date.
func (h Harness) Install(s Scope, c Command) (Plan, error) {
	return h.plan(s, func(e editor, text []byte) ([]byte, error) { return e.add(text, c) })
}

// Uninstall plans to take the adapter out.
func (h Harness) Uninstall(s Scope) (Plan, error) { return h.plan(s, editor.remove) }

var byteOrderMark = []byte("\ufeff")

func (h Harness) plan(s Scope, edit func(editor, []byte) ([]byte, error)) (plan Plan, _ error) {
	if err := h.checkPlace(s); err != nil {
		return nil, err
	}
	for _, p := range h.parts(s) {
		file, err := os.ReadFile(p.path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, codec.InvalidArgument.Errorf("%v; nothing was changed", err)
		}
		change := Change{Path: p.path, Action: "update"}
		exists := err == nil
		old, marked := bytes.CutPrefix(file, byteOrderMark)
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
		case marked:
			change.text = slices.Concat(byteOrderMark, change.text)
		}
		plan = append(plan, change)
	}
	return plan, nil
}

// Apply makes the changes, each in one step.
func (p Plan) Apply(s Scope) error {
	for _, change := range p {
		var err error
		switch change.Action {
		case unchanged:
		case "delete":
			err = os.Remove(change.Path)
			// Remove refuses a directory that has anything in it.
			for dir := filepath.Dir(change.Path); strings.HasPrefix(dir, s.Dir+"/") && !isLink(dir) && os.Remove(dir) == nil; {
				dir = filepath.Dir(dir)
			}
		default:
			err = replace(change.Path, change.text, s)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func isLink(path string) bool {
	_, err := os.Readlink(path)
	return err == nil
}

// replace keeps a file's mode, and writes through a link, such as one into somebody's dotfiles.
func replace(path string, text []byte, s Scope) error {
	mode := fs.FileMode(0o644)
	if s.User { // harnesses keep secrets in these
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
	} else if err := home.WriteFile(path, text); err != nil {
		return err
	}
	return os.Chmod(path, mode)
}

// Present reports whether any of the adapter is there.
func (h Harness) Present(s Scope) bool {
	return h.checkPlace(s) == nil && slices.ContainsFunc(h.parts(s), func(p part) bool {
		text := p.text()
		rest, err := p.remove(text)
		if err != nil {
			return bytes.Contains(text, []byte(serverName))
		}
		return !bytes.Equal(rest, text)
	})
}

func (p part) text() []byte {
	file, _ := os.ReadFile(p.path) // a plan reports one that cannot be read
	return bytes.TrimPrefix(file, byteOrderMark)
}

// Check says what is wrong with an installed adapter, or else what it runs.
func (h Harness) Check(s Scope) (program string, err error) {
	first := h.parts(s)[0]
	c := first.command(first.text())
	if c == nil { // then the plan says what is wrong with that file
		c = Command{serverName}
	}
	plan, err := h.Install(s, c)
	if err != nil {
		return "", err
	}
	for _, change := range plan {
		if change.Changes() {
			return "", fmt.Errorf("%s is missing, incomplete, or from another version of jobcar", change.Path)
		}
	}
	return exec.LookPath(c[0])
}
