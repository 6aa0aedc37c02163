package protocol

import (
	"context"
	"os"
)

// With these, the MCP server holds a client's use of the user's files to a harness's rules.

type openerKey struct{}

// WithOpener returns a context with which a client opens the files of a start through open.
func WithOpener(ctx context.Context, open func(path string) (*os.File, error)) context.Context {
	return context.WithValue(ctx, openerKey{}, open)
}

// OpenerFrom returns the function that WithOpener set, or nil.
func OpenerFrom(ctx context.Context) func(path string) (*os.File, error) {
	open, _ := ctx.Value(openerKey{}).(func(string) (*os.File, error))
	return open
}

type writeCheckKey struct{}

// WithWriteCheck returns a context with which a client's Fetch and Apply first give check the
// absolute paths that they are about to change. They change nothing if it returns an error.
func WithWriteCheck(ctx context.Context, check func(paths []string) error) context.Context {
	return context.WithValue(ctx, writeCheckKey{}, check)
}

// CheckWrites calls the function that WithWriteCheck set, if there is one.
func CheckWrites(ctx context.Context, paths []string) error {
	if check, found := ctx.Value(writeCheckKey{}).(func([]string) error); found {
		return check(paths)
	}
	return nil
}

type privateDirKey struct{}

// WithPrivateDir returns a context which says that jobs in a sandbox may be changing the tree that
// a client's Apply writes to. dir is a place for temporary files that those cannot reach.
func WithPrivateDir(ctx context.Context, dir string) context.Context {
	return context.WithValue(ctx, privateDirKey{}, dir)
}

// PrivateDirFrom returns the directory that WithPrivateDir set, or "".
func PrivateDirFrom(ctx context.Context) string {
	dir, _ := ctx.Value(privateDirKey{}).(string)
	return dir
}
