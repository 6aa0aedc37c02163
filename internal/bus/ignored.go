package bus

import (
	"context"
	"errors"
	"math"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/subjects"
)

// A server does not tell an account with leaf nodes that it has no JetStream, in case a leaf
// has one. It is silent, as it is during an election. These checks tell the two apart.

// requiredLevelHeader makes a request fail unless the server has that level of JetStream's API.
const requiredLevelHeader = "Nats-Required-Api-Level"

// ignoresAccount reports whether JetStream is working, and yet does not answer this account.
func (b *Bus) ignoresAccount(ctx context.Context) bool {
	if !b.apiIsUp(ctx) {
		return false
	}
	limited, cancel := context.WithTimeout(ctx, setupGrace)
	defer cancel()
	err := b.callAPI(limited, subjects.AccountInfo, nil, &struct{}{})
	return errors.Is(err, context.DeadlineExceeded) && b.apiIsUp(ctx)
}

// apiIsUp asks for a level of the API that no server has. JetStream's leader refuses that
// before it looks at the account.
func (b *Bus) apiIsUp(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, err := b.Conn.RequestMsgWithContext(ctx, &nats.Msg{
		Subject: subjects.WithAPIPrefix(b.apiPrefix, subjects.AccountInfo),
		Header:  nats.Header{requiredLevelHeader: {strconv.Itoa(math.MaxInt32)}},
	})
	return err == nil
}
