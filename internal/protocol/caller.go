package protocol

import (
	"context"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/jobcar/jobcar/codec"
)

type callerKey struct{}

// WithCaller returns a context with which a local client starts or restarts a job
// as the given caller, in place of its own process. The caller may be nil.
func WithCaller(ctx context.Context, caller *Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

// CallerFrom returns the caller that WithCaller set, or nil.
func CallerFrom(ctx context.Context) *Caller {
	caller, _ := ctx.Value(callerKey{}).(*Caller)
	return caller
}

var shellVariable = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// IsShellVariable reports whether a shell can export a variable of that name.
func IsShellVariable(name string) bool { return shellVariable.MatchString(name) }

// checkSandbox refuses a sandbox that cannot be run, or be given env.
func checkSandbox(c *Caller, env map[string]string) error {
	sandbox := c.Confinement()
	if len(sandbox) == 0 {
		return nil
	}
	if !filepath.IsAbs(sandbox[0]) || strings.ContainsRune(strings.Join(sandbox, ""), 0) {
		return codec.InvalidArgument.Errorf("the sandbox must be a program's absolute path and its arguments, without NUL bytes")
	}
	for name := range env {
		if !IsShellVariable(name) {
			return codec.InvalidArgument.Errorf("env: in a sandbox a name must be one that a shell can export, and %.64q is not", name)
		}
	}
	return nil
}

// Caller is where a local job is started from.
type Caller struct {
	Dir string `json:"dir"`
	Env string `json:"env"` // NAME=value, separated by NUL
	// Sandbox, if set, is a program, by its absolute path, and its arguments. The
	// job's shell and the shell's arguments are appended to it, so that the job
	// runs confined. The program must pass its environment on.
	Sandbox []string `json:"sandbox,omitempty"`
	// CheckedTrees are the digests of the working trees whose files the sandbox is known to
	// show. A confined caller gets a snapshot of no other. See worktree.Listing.
	CheckedTrees []string `json:"checked_trees,omitempty"`
	// State is the caller's umask, limits and the like. Without it a job gets jobcar's own.
	State *ProcessState `json:"state,omitempty"`
	// SpawnerTried is set by a client that asks again after ErrNeedsSpawner.
	SpawnerTried bool `json:"spawner_tried,omitempty"`
}

// ProcessState returns the caller's State. The caller may be nil.
func (c *Caller) ProcessState() *ProcessState {
	if c == nil {
		return nil
	}
	return c.State
}

// Confinement returns the caller's Sandbox. The caller may be nil.
func (c *Caller) Confinement() []string {
	if c == nil {
		return nil
	}
	return c.Sandbox
}
