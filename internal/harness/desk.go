package harness

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/service"
)

// HookState is where the hooks of a session, each a short process, leave notes for the
// next. Losing a note can repeat a batch, and never loses one.
type HookState struct {
	dir     string
	session string
	// used says that the session has had a sidecar. One that has not has no results.
	used bool
}

// HookStateOf returns the desk of a session. It changes nothing.
func HookStateOf(home, session string) (HookState, error) {
	target, err := local.Locate(home, session)
	if err != nil {
		return HookState{}, err
	}
	return HookState{dir: target.Dir().File("hooks"), session: session, used: target.Dir().Name() != ""}, nil
}

func (d HookState) path(note string) string { return filepath.Join(d.dir, d.session+"."+note) }

func (d HookState) read(note string) string {
	text, _ := os.ReadFile(d.path(note)) // mostly there is none
	return string(text)
}

func (d HookState) write(note, text string) error {
	if err := os.MkdirAll(d.dir, 0o700); err != nil {
		return err
	}
	return os.WriteFile(d.path(note), []byte(text), 0o600)
}

func (d HookState) remove(note string) { _ = os.Remove(d.path(note)) }

// handovers are the events at which the harness was given one open batch, in order.
type handovers []string

func (d HookState) handovers(deliveryID string) handovers { return strings.Fields(d.read(deliveryID)) }

func (d HookState) setHandovers(deliveryID string, h handovers) error {
	return d.write(deliveryID, strings.Join(h, "\n"))
}

// shownNote says that the whole of a batch was written to the harness.
func shownNote(deliveryID string) string { return deliveryID + ".shown" }

// exhausted reports that the harness seems unable to record the batch. Starting
// turn after turn for it would cost the user money without end.
func (h handovers) exhausted() bool { return len(h) >= 5 }

func (h handovers) endWith(event string) bool { return len(h) > 0 && h[len(h)-1] == event }

// Handed reports whether an open batch reaches the conversation by its hooks.
func (d HookState) Handed(deliveryID string) bool {
	h := d.handovers(deliveryID)
	return len(h) > 0 && !h.exhausted()
}

const (
	waiterNote = "waiter"
	// bellNote says that the bell has rung, and no prompt has brought a result since.
	bellNote = "bell"
)

// waiter is the hook that waits for results.
type waiter struct {
	proc.ID
	// Desk is where it left this note. A copy of the home has the note too, and must not act on it.
	Desk string `json:"desk"`
}

// dismissWaiter ends the hook that waits for results, if there is one.
func (d HookState) dismissWaiter() {
	var found waiter
	if json.Unmarshal([]byte(d.read(waiterNote)), &found) != nil {
		return
	}
	d.remove(waiterNote)
	own, _ := os.Stat(d.dir) // SameFile is false for a nil
	noted, _ := os.Stat(found.Desk)
	if os.SameFile(own, noted) {
		found.Signal(syscall.SIGTERM)
	}
}

// becomeWaiter makes this process the only one.
func (d HookState) becomeWaiter(ctx context.Context) error {
	if err := os.MkdirAll(d.dir, 0o700); err != nil {
		return err
	}
	// Of two that start at once, the second must find the first.
	turn, err := service.Lock(ctx, d.path("lock"))
	if err != nil {
		return err
	}
	defer func() { _ = turn.Close() }()
	d.dismissWaiter()
	return d.write(waiterNote, string(marshal.JSON.Encode(waiter{ID: proc.Identify(os.Getpid()), Desk: d.dir})))
}
