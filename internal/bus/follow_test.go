package bus_test

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

func TestFollowSeesWhatIsStored(t *testing.T) {
	onBothBuses(t, func(t *testing.T, b *bus.Bus) {
		seen := make(chan *bus.Stored, 10)
		missed := make(chan struct{}, 10)
		_, err := b.Follow(subjects.Results(owner), func(m *bus.Stored) { seen <- m }, func() { missed <- struct{}{} })
		check(t, err)

		put(t, b, "bob", "another session's")
		put(t, b, owner, strings.Repeat("x", 2*bus.MinPayload))
		receive(t, missed) // a message in pieces is left for a scan

		// The publisher's own sequence header must not be believed.
		w := bus.Write{Subject: subjects.Result(owner, 1, owner, "key"), Header: nats.Header{jetstream.SequenceHeader: {"999"}}, Body: pack("small")}
		ref, err := b.Put(t.Context(), results, w)
		check(t, err)
		if m := receive(t, seen); m.Ref != ref || unpack(t, m) != "small" {
			t.Fatalf("saw %+v, want %+v", m.Ref, ref)
		}
	})
}
