package bus

import (
	"context"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/subjects"
)

// ScanHeaders visits, in order, each message that matches filter, genuine or not,
// without its body. The server adds the body's size, as the header nats.MsgSize.
func (b *Bus) ScanHeaders(ctx context.Context, stream subjects.Stream, filter string, visit func(*Stored)) error {
	var seq uint64 // an interrupted read resumes from here
	return b.Retry(ctx, "read "+string(stream), func(ctx context.Context) error {
		config := consumerConfig{Filter: filter, Policy: jetstream.DeliverByStartSequencePolicy, Start: seq + 1, HeadersOnly: true}
		return b.consume(ctx, stream, config, func(m *Stored) bool {
			seq = m.Sequence
			visit(m)
			return true
		})
	})
}
