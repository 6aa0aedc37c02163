package hook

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

// state is what the hooks of a session, each a short-lived process, keep for the next
// one. It is a few small files. Losing one can repeat a batch, but cannot lose a batch.
type state struct {
	dir     string
	session string
	// used says that the session has had a sidecar. Otherwise it can have no results.
	used bool
}

// stateOf locates the state of a session. It creates nothing.
func stateOf(home, session string) (state, error) {
	target, err := local.Locate(home, session)
	if err != nil {
		return state{}, err
	}
	return state{dir: target.Dir().File("hooks"), session: session, used: target.Dir().Name() != ""}, nil
}

func (s state) path(name string) string { return filepath.Join(s.dir, s.session+"."+name) }

func (s state) read(name string) string {
	text, _ := os.ReadFile(s.path(name)) // usually it does not exist
	return string(text)
}

func (s state) write(name, text string) error {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	return os.WriteFile(s.path(name), []byte(text), 0o600)
}

func (s state) remove(name string) { _ = os.Remove(s.path(name)) }

// attempts holds the digest of each event at which one unacknowledged batch was shown,
// in order.
type attempts []string

func (s state) attempts(deliveryID string) attempts { return strings.Fields(s.read(deliveryID)) }

func (s state) setAttempts(deliveryID string, a attempts) error {
	return s.write(deliveryID, strings.Join(a, "\n"))
}

// shownFile names the file that exists once a whole batch has been written to the
// harness.
func shownFile(deliveryID string) string { return deliveryID + ".shown" }

// exhausted reports whether the harness seems unable to record the batch. Starting turn
// after turn for it would cost the user money without end.
func (a attempts) exhausted() bool { return len(a) >= 5 }

func (a attempts) endWith(event string) bool { return len(a) > 0 && a[len(a)-1] == event }

// IsDelivering reports whether a session's hooks are delivering a batch, which nothing
// else should then show to the conversation.
func IsDelivering(home, session, deliveryID string) bool {
	s, err := stateOf(home, session)
	return err == nil && s.isDelivering(deliveryID)
}

// isDelivering reports whether hooks have shown an unacknowledged batch, and have not
// given up on it.
func (s state) isDelivering(deliveryID string) bool {
	a := s.attempts(deliveryID)
	return len(a) > 0 && !a.exhausted()
}

// The names of the state's files. Each unacknowledged batch also has one, named by its id.
const (
	waiterFile = "waiter"
	// wokenFile exists if the agent has been woken, and no prompt has brought it a result since.
	wokenFile = "bell" // a stored name, like the json tags below
	// leftFile holds the id of the conversation that another has replaced, until it is resumed.
	leftFile = "left"
	// transcriptFile holds the path of the transcript that should record the batch last shown.
	transcriptFile = "transcript"
)

// waiter is the hook that waits for results.
type waiter struct {
	proc.ID
	// Dir is the directory in which it wrote this file. A copy of the home has the file
	// too, and must not stop the original's waiter.
	Dir string `json:"desk"`
}

// stopWaiter ends the hook that waits for results, if there is one.
func (s state) stopWaiter() {
	var found waiter
	if json.Unmarshal([]byte(s.read(waiterFile)), &found) != nil {
		return
	}
	s.remove(waiterFile)
	own, _ := os.Stat(s.dir) // SameFile is false for a nil
	recorded, _ := os.Stat(found.Dir)
	if os.SameFile(own, recorded) {
		found.Signal(syscall.SIGTERM)
	}
}

// becomeWaiter makes this process the session's only waiter.
func (s state) becomeWaiter(ctx context.Context) error {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	// Of two hooks that start at once, the second must find the first one's file.
	lock, err := service.Lock(ctx, s.path("lock"))
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	s.stopWaiter()
	return s.write(waiterFile, string(marshal.JSON.Encode(waiter{ID: proc.Identify(os.Getpid()), Dir: s.dir})))
}
