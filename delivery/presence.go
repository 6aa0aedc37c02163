package delivery

import (
	"context"
	"slices"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

// Ping is a question to whichever sidecar serves a session. An empty one only asks
// whether there is such a sidecar.
type Ping struct {
	// Messages are result messages that were published for the session. If its feed
	// has missed one, as when a stream's leader changes, the ping makes it scan.
	Messages []bus.Ref `json:"parcels,omitempty"`
	// Jobs are the jobs whose results are in those messages.
	Jobs []string `json:"jobs,omitempty"`
	// Count asks for Presence.Unread.
	Count bool `json:"count,omitempty"`
	// Attempts, by job id, asks for Presence.GivenUp.
	Attempts map[string]int `json:"attempts,omitempty"`
}

// Presence is the answer to a Ping.
type Presence struct {
	Instance string   `json:"instance"` // identifies one run of a sidecar
	Closed   bool     `json:"closed,omitempty"`
	Missing  bool     `json:"missing,omitempty"`  // one of Ping.Messages has not been received yet
	Lacks    []string `json:"lacks,omitempty"`    // those of Ping.Jobs whose results have not arrived
	Unread   int      `json:"unread,omitempty"`   // unconsumed messages from other sessions
	GivenUp  []string `json:"given_up,omitempty"` // those of Ping.Attempts that the session has called lost
}

// PingSession returns the answer of the session's sidecar, or nil if it has none.
func PingSession(ctx context.Context, b *bus.Bus, session string, ping Ping) (*Presence, error) {
	return sendPing(ctx, b, subjects.Presence(session), ping)
}

func sendPing(ctx context.Context, b *bus.Bus, subject string, ping Ping) (found *Presence, err error) {
	err = b.Retry(ctx, "look for a sidecar", func(ctx context.Context) error {
		answer, err := bus.Ping(ctx, b.Conn, subject, marshal.Pack(ping))
		if answer != nil {
			found = &Presence{}
			_ = marshal.Unpack(answer.Data, found) // even an empty answer shows that it is alive
		}
		return err
	})
	return found, err
}

func (in *Inbox) answerPing(body []byte) []byte {
	var ping Ping
	_ = marshal.Unpack(body, &ping) // an unreadable ping counts as an empty one
	answer := Presence{Instance: in.self.Instance, Closed: in.Closed()}
	answer.Missing = slices.ContainsFunc(ping.Messages, func(ref bus.Ref) bool { return !in.receiver.has(ref) })
	if answer.Missing {
		in.due.sync.Notify()
	}
	if in.ready.Load() { // until then, a result may only seem to be lacking
		answer.Lacks = slices.DeleteFunc(ping.Jobs, in.HasArrived)
	}
	for jobID, attempt := range ping.Attempts {
		if in.cfg.GivenUp != nil && in.cfg.GivenUp(jobID, attempt) {
			answer.GivenUp = append(answer.GivenUp, jobID)
		}
	}
	if ping.Count {
		_, answer.Unread = in.Pending()
	}
	return marshal.Pack(answer)
}
