package bus

import (
	"context"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/subjects"
)

// ScanAll visits, in order, each message that matches filter, genuine or not. It does not join pieces.
func (b *Bus) ScanAll(ctx context.Context, stream subjects.Stream, filter string, visit func(*Stored)) error {
	var seq uint64
	return b.Retry(ctx, "read "+string(stream), func(ctx context.Context) error {
		config := consumerConfig{Filter: filter, Policy: jetstream.DeliverByStartSequencePolicy, Start: seq + 1}
		return b.consume(ctx, stream, config, func(m *Stored) bool {
			seq = m.Sequence // an interrupted read resumes from here
			visit(m)
			return true
		})
	})
}
