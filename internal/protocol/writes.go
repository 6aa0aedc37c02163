package protocol

import "context"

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
