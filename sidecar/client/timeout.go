package client

import (
	"context"
	"time"

	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
)

type repackKey struct{}

// withCallTimeout returns the context for a call with the given parameters. If they
// have a timeout, it ends soon after that, whether or not the sidecar answers.
func (c *Client) withCallTimeout(ctx context.Context, params any) (context.Context, context.CancelFunc) {
	milliseconds := protocol.TimeoutOf(params)
	if milliseconds == nil {
		return ctx, func() {}
	}
	timeout := protocol.Millis(*milliseconds)
	deadline := time.Now().Add(timeout)
	ctx = context.WithValue(ctx, repackKey{}, func() []byte {
		*milliseconds = max(0, time.Until(deadline).Milliseconds())
		return marshal.Pack(params)
	})
	var target local.Target
	if s, ok := c.transport.(*socket); ok {
		target = s.target
	}
	return target.WithTimeout(ctx, timeout)
}

// bodyForRetry returns the body with which a call is sent again. It has only what is left of its timeout.
func bodyForRetry(ctx context.Context, body []byte) []byte {
	if repack, ok := ctx.Value(repackKey{}).(func() []byte); ok {
		return repack()
	}
	return body
}
