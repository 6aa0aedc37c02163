package session

import (
	"context"
	"math"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jobcar/jobcar/internal/background"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/protocol"
)

// holderGrace is how long a holder that the last sidecar knew has to find this one.
// A local holder's name starts with its pid.
func holderGrace(holder string) time.Duration {
	text, _, _ := strings.Cut(holder, ".")
	if pid, err := strconv.Atoi(text); err == nil && !proc.Identify(pid).Alive() {
		return 0
	}
	return 2 * protocol.HolderLease
}

// presence is the part of an inbox that knows which holders are there.
type presence interface {
	Hold(holder string)
	Lease(holder string, d time.Duration)
	Release(holder string)
}

// Holders tracks which of a session's callers are present. A holder is the name that a
// caller gives itself; what it has been offered goes to nobody else while it is present.
//
// A holder is present during its call. Afterwards, if it has something to acknowledge,
// it stays so for as long as its Connection lasts, or on the bus for a lease.
type Holders struct {
	inbox     presence
	finishing *background.Activity

	// mu guards calls and every Connection. It is taken before the inbox's lock.
	mu    sync.Mutex
	calls map[string]*Call // by holder
}

func newHolders(inbox presence, finishing *background.Activity) *Holders {
	return &Holders{inbox: inbox, finishing: finishing, calls: map[string]*Call{}}
}

// Connection is the holders of one socket client. A request from the bus has a nil one.
type Connection struct {
	// finishing has the holders that are present, and whether each counts in Session.Finishing.
	finishing map[string]bool
}

// NewConnection returns the state for a new client, which must end with Holders.Disconnect.
func NewConnection() *Connection { return &Connection{finishing: map[string]bool{}} }

// Call is a request in progress that can be offered results.
type Call struct {
	holders *Holders
	conn    *Connection
	holder  string
	cancel  context.CancelFunc
}

// Begin makes a holder present for a call, and cancels its earlier call if it has one.
// forJob says that the call waits for particular jobs, and so ends soon after they do.
func (h *Holders) Begin(ctx context.Context, conn *Connection, holder string, forJob bool) (context.Context, *Call) {
	ctx, cancel := context.WithCancel(ctx)
	call := &Call{holders: h, conn: conn, holder: holder, cancel: cancel}
	h.mu.Lock()
	defer h.mu.Unlock()
	if earlier := h.calls[holder]; earlier != nil {
		earlier.cancel()
	}
	h.calls[holder] = call
	if conn == nil { // it may have died unnoticed, so even now its presence is a lease
		h.inbox.Lease(holder, math.MaxInt64)
	} else {
		h.inbox.Hold(holder)
	}
	h.remember(conn, holder, forJob)
	return ctx, call
}

// End ends a call. Its holder stays present if it was offered something, or is following the inbox.
func (c *Call) End(offered, following bool) {
	defer c.cancel()
	h := c.holders
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.calls[c.holder] != c { // it was released, or has asked again
		return
	}
	delete(h.calls, c.holder)
	if offered || following {
		h.keepPresent(c.conn, c.holder, offered)
	} else {
		h.release(c.conn, c.holder)
	}
}

// Renew keeps a holder present between calls.
func (h *Holders) Renew(conn *Connection, holder string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.calls[holder] == nil {
		h.keepPresent(conn, holder, true)
	}
}

// Release ends a holder's presence, and its call if it has one.
func (h *Holders) Release(conn *Connection, holder string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.release(conn, holder)
}

// Disconnect releases the holders of a client that has gone.
func (h *Holders) Disconnect(conn *Connection) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for holder := range conn.finishing {
		h.release(conn, holder)
	}
}

func (h *Holders) keepPresent(conn *Connection, holder string, finishing bool) {
	if conn == nil {
		h.inbox.Lease(holder, protocol.HolderLease)
		return
	}
	h.remember(conn, holder, finishing)
	h.inbox.Hold(holder)
}

func (h *Holders) release(conn *Connection, holder string) {
	if call := h.calls[holder]; call != nil {
		call.cancel()
		delete(h.calls, holder)
	}
	if conn != nil {
		h.remember(conn, holder, false)
		delete(conn.finishing, holder)
	}
	h.inbox.Release(holder)
}

func (h *Holders) remember(conn *Connection, holder string, finishing bool) {
	if conn == nil {
		return
	}
	if finishing && !conn.finishing[holder] {
		h.finishing.Add(+1)
	} else if !finishing && conn.finishing[holder] {
		h.finishing.Add(-1)
	}
	conn.finishing[holder] = finishing
}
