package server

import (
	"context"
	"sync"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/session"
)

// unreadLimit enforces max_unread. Counting another sidecar's inbox is slow, so it is
// done again only when the room last seen there has been used up.
type unreadLimit struct {
	limit    int
	bus      *bus.Bus
	sessions *session.Registry
	table    *jobtable.Table
	outbox   *delivery.Outbox
	room     unreadRoom
}

// check refuses a message for a session that has too many unread.
func (u *unreadLimit) check(ctx context.Context, to string) error {
	if u.room.take(to) {
		return nil
	}
	u.table.AwaitPublished(ctx, to)
	unread, err := u.count(ctx, to)
	if err != nil {
		return err
	}
	room := u.limit - unread - u.outbox.Unpublished(to)
	if room <= 0 {
		return codec.ResourceExhausted.Errorf("%s has %d unread messages, which is the limit (max_unread)", to, unread)
	}
	if u.sessions.Get(to) == nil {
		u.room.set(to, room-1)
	}
	return nil
}

func (u *unreadLimit) count(ctx context.Context, name string) (int, error) {
	if inbox := u.sessions.Inbox(name); inbox != nil {
		_, messages := inbox.Pending()
		return messages, nil
	}
	live, err := delivery.PingSession(ctx, u.bus, u.sessions.Address(name), delivery.Ping{Count: true})
	if live != nil || err != nil {
		return codec.OrZero(live).Unread, err
	}
	if !u.bus.Permissions.Operator() { // these credentials can know only what this sidecar has sent
		return u.outbox.Unconfirmed(name), nil
	}
	described, err := delivery.Describe(ctx, u.bus, u.sessions.Address(name))
	return described.Messages, err
}

// maxRemembered bounds the recipients in an unreadRoom.
const maxRemembered = 1024

// unreadRoom is how many more messages each session elsewhere can be sent, as last
// counted. One that it has forgotten is counted again.
type unreadRoom struct {
	mu   sync.Mutex // no other lock is taken under it
	left map[string]int
}

// take uses up the room for one message, and reports whether there was any.
func (u *unreadRoom) take(to string) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.left[to] <= 0 {
		return false
	}
	u.left[to]--
	return true
}

func (u *unreadRoom) set(to string, room int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.left == nil || len(u.left) >= maxRemembered {
		u.left = map[string]int{}
	}
	u.left[to] = room
}
