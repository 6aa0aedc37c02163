package install

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
)

// A local adapter serves one person in one project. Git ignores its files, through the
// repository's own list in .git/info/exclude, and it never changes a file that Git tracks.

// Repository is the Git repository that a local adapter must stay out of.
type Repository struct {
	Root   string // the top of this working tree
	GitDir string // the .git directory, which linked working trees share
}

// LocalScope returns the scope of a local adapter.
func LocalScope(dir string) (Scope, error) {
	scope := Scope{Local: true, Dir: resolve(dir)}
	out, err := git(scope.Dir, "rev-parse", "--show-toplevel", "--git-common-dir")
	if err != nil {
		if errors.Is(err, exec.ErrNotFound) || strings.Contains(err.Error(), "not a git repository") {
			return scope, nil // nothing can be committed from here
		}
		return scope, err
	}
	root, gitDir, _ := strings.Cut(strings.TrimSuffix(out, "\n"), "\n")
	if !filepath.IsAbs(gitDir) {
		gitDir = filepath.Join(scope.Dir, gitDir)
	}
	scope.Repository = &Repository{Root: root, GitDir: gitDir}
	return scope, nil
}

func git(dir string, args ...string) (string, error) {
	cmd := exec.Command("git", args...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return "", codec.InvalidArgument.Errorf("git %s: %s", args[0], bytes.TrimSpace(exit.Stderr))
	}
	return string(out), err
}

// resolve follows the symbolic links in a path whose last elements need not exist.
func resolve(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolve(parent), filepath.Base(path))
	}
	return path
}

// nameOf returns what Git calls a file, and whether it is in the working tree at all.
func (r *Repository) nameOf(path string) (string, bool) {
	return strings.CutPrefix(resolve(path), r.Root+"/")
}

// tracks reports whether a file is committed or staged. Outside a repository, none is.
func (r *Repository) tracks(path string) (bool, error) {
	if r == nil {
		return false, nil
	}
	name, inside := r.nameOf(path)
	if !inside {
		return false, nil
	}
	listed, err := git(r.Root, "ls-files", "--", ":(literal)"+name)
	return listed != "", err
}

// keepingRule returns the rule of a .gitignore, such as !*.ts, that keeps Git from
// ignoring a file. It would win over jobcar's exclusions. It is "" if there is none.
func (r *Repository) keepingRule(path string) string {
	if r == nil {
		return ""
	}
	name, inside := r.nameOf(path)
	if !inside {
		return ""
	}
	match, _ := git(r.Root, "check-ignore", "--verbose", "--", name) // it fails if no rule matches
	return regexp.MustCompile(`^[^\t]*\.gitignore:\d+:![^\t]*`).FindString(match)
}

// Exclusions returns the file that makes Git ignore the files of a harness's adapter in dir.
func (r *Repository) Exclusions(harness string, files []File) File {
	// A repository and its linked working trees may have several, so the heading names a file.
	list := exclusions{heading: fmt.Sprintf("# jobcar install %s --local: %q", harness, resolve(files[len(files)-1].path))}
	special := regexp.MustCompile(`[\\*?\[ ]`)
	for _, file := range files {
		if name, inside := r.nameOf(file.path); inside {
			list.patterns += "/" + special.ReplaceAllString(name, `\$0`) + "\n"
		}
	}
	return File{filepath.Join(r.GitDir, "info", "exclude"), list}
}

// exclusions edits one block of a list of files that Git ignores.
type exclusions struct {
	heading  string
	patterns string
}

const exclusionsEnd = "# end of jobcar's files"

func (exclusions) command([]byte) Command { return nil }

func (e exclusions) add(text []byte, _ Command) ([]byte, error) {
	block := []byte(e.heading + "\n" + e.patterns + exclusionsEnd + "\n")
	if bytes.Contains(toLF(text), block) {
		return text, nil
	}
	rest, err := e.remove(text)
	if len(rest) > 0 && !bytes.HasSuffix(rest, []byte("\n")) {
		block = slices.Concat([]byte("\n"), block)
	}
	return slices.Concat(rest, block), err
}

func (e exclusions) remove(text []byte) ([]byte, error) {
	block := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(e.heading) + `\r?\n(/.*\n)*` + exclusionsEnd + `\r?\n?`)
	return block.ReplaceAll(text, nil), nil
}
