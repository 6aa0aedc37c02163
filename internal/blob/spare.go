package blob

import (
	"context"
	"time"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

// spareRoomTTL is how long a server that a body has filled refuses every write.
const spareRoomTTL = 10 * time.Second

// spareRoom is a message the size of a piece, which soon expires. A writer on a fleet keeps
// one on the server while it stores a large body.
//
// A server takes the piece that brings it over its limit, and then refuses every write. On
// a fleet that includes removals, which are writes, so one body could stop all sessions for
// good. When this message expires the server is under its limit again.
type spareRoom struct {
	bus     *bus.Bus
	subject string
	taken   time.Time
}

// renew stores the message, unless that was done a short while ago.
func (s *spareRoom) renew(ctx context.Context, size int) error {
	if !s.bus.Permissions.Isolated || time.Since(s.taken) < spareRoomTTL/2 {
		return nil
	}
	s.taken = time.Now()
	// A piece also has a header, which this must outweigh.
	const margin = 256
	_, err := s.bus.Store(ctx, bus.Write{Subject: s.subject, Body: make([]byte, size+margin), Keep: spareRoomTTL, FailIfFull: true})
	return err
}

// giveBack removes the message. That also shows that the last piece has left the server
// able to take the write that names the body.
func (s *spareRoom) giveBack(ctx context.Context) error {
	if s.taken.IsZero() {
		return nil
	}
	_, err := s.bus.Store(ctx, bus.Write{Subject: s.subject, Keep: time.Second, FailIfFull: true})
	return err
}

func newSpareRoom(b *bus.Bus, place subjects.Place, key string) spareRoom {
	return spareRoom{bus: b, subject: place.Spare(key)}
}
