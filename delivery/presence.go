package delivery

import (
	"context"
	"slices"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

// Ping is a question to whichever sidecar serves a session.
type Ping struct {
	// Messages were published for it. The feed can miss one, as when a stream's
	// leader changes, and this makes the session look.
	Messages []bus.Ref `json:"parcels,omitempty"`
	// Jobs are the results in those parcels.
	Jobs  []string `json:"jobs,omitempty"`
	Count bool     `json:"count,omitempty"` // its unread messages
}

// Presence is the answer to a Ping.
type Presence struct {
	Instance string   `json:"instance"` // one run of a sidecar
	Closed   bool     `json:"closed,omitempty"`
	Missing  bool     `json:"missing,omitempty"` // it lacks one of the parcels, as yet
	Lacks    []string `json:"lacks,omitempty"`   // those of Jobs that it has no sign of
	Unread   int      `json:"unread,omitempty"`
}

// PingSession returns nil if no sidecar serves the session.
func PingSession(ctx context.Context, b *bus.Bus, session string, ping Ping) (*Presence, error) {
	return look(ctx, b, subjects.Presence(session), ping)
}

func look(ctx context.Context, b *bus.Bus, subject string, ping Ping) (found *Presence, err error) {
	err = b.Retry(ctx, "look for a sidecar", func(ctx context.Context) error {
		answer, err := bus.Ping(ctx, b.Conn, subject, marshal.Pack(ping))
		if answer != nil {
			found = &Presence{}
			_ = marshal.Unpack(answer.Data, found) // it is there, whatever it says
		}
		return err
	})
	return found, err
}

func (in *Inbox) answer(body []byte) []byte {
	var ping Ping
	_ = marshal.Unpack(body, &ping) // an empty one asks for nothing more
	answer := Presence{Instance: in.tenant.Instance, Closed: in.Closed()}
	answer.Missing = slices.ContainsFunc(ping.Messages, func(m bus.Ref) bool { return !in.has(m) })
	if answer.Missing {
		in.toSettle.Notify()
	}
	if in.opened.Load() {
		answer.Lacks = slices.DeleteFunc(ping.Jobs, in.HasArrived)
	}
	if ping.Count {
		_, answer.Unread = in.Pending()
	}
	return marshal.Pack(answer)
}
