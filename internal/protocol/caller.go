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
func WithCaller(ctx context.Context, caller *codec.Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

// CallerFrom returns the caller that WithCaller set, or nil.
func CallerFrom(ctx context.Context) *codec.Caller {
	caller, _ := ctx.Value(callerKey{}).(*codec.Caller)
	return caller
}

var shellVariable = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// checkSandbox refuses a sandbox that cannot be run, or be given env.
func checkSandbox(c *codec.Caller, env map[string]string) error {
	sandbox := c.Confinement()
	if len(sandbox) == 0 {
		return nil
	}
	if !filepath.IsAbs(sandbox[0]) || strings.ContainsRune(strings.Join(sandbox, ""), 0) {
		return codec.InvalidArgument.Errorf("the sandbox must be a program's absolute path and its arguments, without NUL bytes")
	}
	for name := range env {
		if !shellVariable.MatchString(name) {
			return codec.InvalidArgument.Errorf("env: in a sandbox a name must be one that a shell can export, and %.64q is not", name)
		}
	}
	return nil
}
