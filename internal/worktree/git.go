package worktree

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/jobcar/jobcar/codec"
)

// git runs git commands in one directory, with one environment.
type git struct {
	dir string
	env []string
	// lock, if set, is held by each command, which then goes on when this process or its group is killed.
	lock *os.File
}

// with returns a git that also has the given NAME=value variables.
func (g git) with(variables ...string) git {
	g.env = slices.Concat(g.env, variables)
	return g
}

// stream runs a command. in and out may be nil. An error has what git printed.
func (g git) stream(ctx context.Context, in io.Reader, out io.Writer, args ...string) error {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "git", args...)
	cmd.Dir = g.dir
	cmd.Env = g.env
	cmd.Stdin = in
	cmd.Stdout = out
	cmd.Stderr = &stderr
	if g.lock != nil {
		cmd.ExtraFiles = []*os.File{g.lock}
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	}
	err := cmd.Run()
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, exec.ErrNotFound):
		return codec.Unavailable.Errorf("git is not installed, or is not in PATH")
	}
	return fmt.Errorf("git %s: %.500s (%w)", args[0], strings.TrimSpace(stderr.String()), err)
}

// run runs a command with the given input, and returns its output without the last newline.
func (g git) run(ctx context.Context, in string, args ...string) (string, error) {
	var out strings.Builder
	var stdin io.Reader
	if in != "" {
		stdin = strings.NewReader(in)
	}
	err := g.stream(ctx, stdin, &out, args...)
	return strings.TrimSuffix(out.String(), "\n"), err
}

// list runs a command whose output is items that each end in NUL.
func (g git) list(ctx context.Context, args ...string) ([]string, error) {
	out, err := g.run(ctx, "", args...)
	return strings.FieldsFunc(out, func(r rune) bool { return r == 0 }), err
}

// joinNUL is the input for a command that is given -z.
func joinNUL(items []string) string {
	if len(items) == 0 {
		return ""
	}
	return strings.Join(items, "\x00") + "\x00"
}

// exitCode returns the status with which git failed, or 0.
func exitCode(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	return 0
}

// repositoryConfig is the start of a git directory's config, for an object format such as sha1.
func repositoryConfig(format string) string {
	if format == "sha1" {
		return "[core]\n\trepositoryformatversion = 0\n"
	}
	return "[extensions]\n\tobjectformat = " + format + "\n[core]\n\trepositoryformatversion = 1\n"
}

// ownConfig continues repositoryConfig for a gitDir. Nothing is synced, because what
// must last is synced by name. Sparse packing would resend objects that the base has.
const ownConfig = `	bare = false
	fsync = none
	compression = 1
	quotePath = false
	protectHFS = true
[checkout]
	workers = 0
[pack]
	useSparse = false
[user]
	name = jobcar
	email = jobcar@localhost
`

// ownAttributes outrank every .gitattributes file in a tree.
const ownAttributes = "* -text -ident !eol !filter !working-tree-encoding !diff !merge !whitespace\n"

// gitDir is a temporary git directory with jobcar's own settings, and neither the user's nor the system's.
type gitDir struct {
	git
	path string
	// trustedBefore, if set, is when the index was made, in Unix ns. See index.go.
	trustedBefore int64
	// confined says that a process in a sandbox may be changing the working tree. See confined.go.
	confined bool
}

// newGitDir makes a gitDir under parent, or under the system's temporary directory if that
// is empty. It can read the objects in the directories that are listed in borrowed.
func newGitDir(parent, format, workTree string, borrowed ...string) (*gitDir, error) {
	path, err := os.MkdirTemp(parent, tempPrefix)
	if err != nil {
		return nil, err
	}
	workTree = cmp.Or(workTree, path)
	d := &gitDir{path: path, git: git{dir: workTree, env: []string{
		"PATH=" + os.Getenv("PATH"), "LC_ALL=C", "GIT_DIR=" + path, "GIT_WORK_TREE=" + workTree,
		"GIT_CONFIG_NOSYSTEM=1", "GIT_ATTR_NOSYSTEM=1", "GIT_LITERAL_PATHSPECS=1",
	}}}
	var alternates strings.Builder
	for _, objects := range borrowed {
		alternates.WriteString(quote(objects) + "\n")
	}
	err = writeRepository(path, map[string]string{
		"HEAD":                    "ref: refs/heads/none\n",
		"config":                  repositoryConfig(format) + ownConfig,
		"info/attributes":         ownAttributes,
		"objects/info/alternates": alternates.String(),
	})
	if err != nil {
		d.remove()
		return nil, err
	}
	return d, nil
}

// tempPrefix begins the name of every temporary directory.
const tempPrefix = "jobcar-git-"

func (d *gitDir) file(name string) string { return filepath.Join(d.path, name) }

func (d *gitDir) remove() { _ = os.RemoveAll(d.path) }

// writeRepository makes a git directory that has the given files. It is quicker than
// `git init`, and copies no template.
func writeRepository(dir string, files map[string]string) error {
	for _, folder := range []string{"objects/pack", "refs/heads"} {
		if err := os.MkdirAll(filepath.Join(dir, folder), 0o777); err != nil {
			return err
		}
	}
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(content), 0o666); err != nil {
			return err
		}
	}
	return nil
}

var escapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// quote writes a value for git's config, or a path for a list of object directories.
func quote(text string) string { return `"` + escapes.Replace(text) + `"` }
