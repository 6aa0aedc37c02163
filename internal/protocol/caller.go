package protocol

import (
	"context"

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
