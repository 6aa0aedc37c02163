package worktree

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
)

// LocationVariables are those by which git finds a repository, as it sets them for a
// hook. A job that inherited them would work on its caller's repository.
var LocationVariables = []string{
	"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX", "GIT_NAMESPACE",
	"GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_SHALLOW_FILE",
}

// WithoutLocation returns an environment without the LocationVariables.
func WithoutLocation(env []string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(LocationVariables, name)
	})
}

// repository is a user's own repository. Its git has the user's settings, and is only
// asked questions that write nothing and read no file's content.
type repository struct {
	git     git    // runs in top
	top     string // of the working tree
	subdir  string // the directory that it was found from, below top
	common  string // the git directory that has the objects
	format  string
	head    string // empty before the first commit
	userEnv []string
}

// findRepository returns the repository that dir is in. env is its user's environment.
func findRepository(ctx context.Context, dir string, env []string) (*repository, error) {
	dir, err := resolve(dir)
	if err != nil {
		return nil, codec.InvalidArgument.Errorf("cannot find a git repository: %v", err)
	}
	// Even a listing of files would run the file system monitor. And to fetch a missing
	// object of a partial clone, git would run whatever the repository's settings name.
	g := git{dir: dir, env: WithoutLocation(env)}.with("GIT_OPTIONAL_LOCKS=0", "GIT_ALLOW_PROTOCOL=none", "GIT_CONFIG_PARAMETERS='core.fsmonitor='")
	out, err := g.run(ctx, "", "rev-parse", "--show-object-format", "--show-cdup", "--is-inside-work-tree",
		"--path-format=absolute", "--git-common-dir", "--verify", "--quiet", "HEAD")
	unborn := exitCode(err) == 1
	if _, failed := errors.AsType[*exec.ExitError](err); failed && !unborn {
		return nil, codec.InvalidArgument.Errorf("%.300q is not in a git repository that can be used: %v", dir, err)
	} else if err != nil && !unborn {
		return nil, err
	}
	lines := strings.SplitN(out, "\n", 4) // only the last answer that is a path can hold a newline
	if len(lines) < 4 || lines[2] != "true" {
		return nil, codec.InvalidArgument.Errorf("%.300q is not in the working tree of a git repository", dir)
	}
	repo := &repository{format: lines[0], common: lines[3], userEnv: env}
	if strings.HasPrefix(repo.common, "--path-format") { // an older git repeats what it does not know
		return nil, codec.Unavailable.Errorf("git is too old; version 2.31 or later is needed")
	}
	if !unborn {
		end := strings.LastIndexByte(repo.common, '\n')
		repo.head = repo.common[end+1:]
		repo.common = repo.common[:end]
	}
	repo.top = filepath.Join(dir, lines[1])
	repo.git = git{dir: repo.top, env: g.env}
	repo.subdir, err = filepath.Rel(repo.top, dir)
	return repo, err
}

// resolve returns a directory's absolute path without links, from which `..` leads where git means.
func resolve(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

func (r *repository) objects() string { return filepath.Join(r.common, "objects") }

// list names the files that are tracked, or are not ignored, in the repository at dir.
func (r *repository) list(ctx context.Context, dir string) ([]string, error) {
	return git{dir: dir, env: r.git.env}.list(ctx, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
}

// carriedConfig lists the settings that a job's git gets from the caller's.
var carriedConfig = []string{"user.name", "user.email", "core.autocrlf", "core.eol"}

// describe returns what a checkout needs to know besides the files.
func (r *repository) describe(ctx context.Context) (Manifest, error) {
	m := Manifest{Version: manifestVersion, Format: r.format, Head: r.head, Subdir: r.subdir, Config: map[string]string{}}
	branch, err := r.git.run(ctx, "", "symbolic-ref", "--quiet", "HEAD")
	if err != nil && exitCode(err) != 1 { // 1 is a detached HEAD
		return m, err
	}
	m.Branch = branch
	settings, err := r.git.list(ctx, "config", "-z", "--list")
	if err != nil {
		return m, err
	}
	userExcludes := r.defaultExcludes()
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "\n")
		switch {
		case slices.Contains(carriedConfig, key):
			m.Config[key] = value
		case key == "core.excludesfile":
			if userExcludes, err = r.git.run(ctx, "", "config", "--path", key); err != nil {
				return m, err
			}
		}
	}
	if !filepath.IsAbs(userExcludes) {
		userExcludes = filepath.Join(r.top, userExcludes)
	}
	for _, path := range []string{userExcludes, filepath.Join(r.common, "info/exclude")} {
		patterns, _ := os.ReadFile(path) // git too goes on without it
		m.Excludes += strings.TrimPrefix(string(patterns), "\ufeff") + "\n"
	}
	return m, nil
}

// defaultExcludes returns the file of patterns that git reads unless core.excludesFile names another.
func (r *repository) defaultExcludes() string {
	variable := func(name string) (value string) {
		for _, entry := range r.userEnv {
			if after, found := strings.CutPrefix(entry, name+"="); found {
				value = after
			}
		}
		return value
	}
	if config := variable("XDG_CONFIG_HOME"); config != "" {
		return filepath.Join(config, "git/ignore")
	}
	return filepath.Join(variable("HOME"), ".config/git/ignore")
}
