package session

import (
	"log/slog"
	"math"
	"path/filepath"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/background"
	"github.com/jobcar/jobcar/internal/ids"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// presenceLog has the latest thing that was said of each holder.
type presenceLog map[string]string

func (p presenceLog) Hold(holder string)    { p[holder] = "held" }
func (p presenceLog) Release(holder string) { p[holder] = "released" }

func (p presenceLog) Lease(holder string, d time.Duration) {
	p[holder] = "leased"
	if d == math.MaxInt64 {
		p[holder] = "leased without end"
	}
}

func isIdle(a *background.Activity) bool {
	select {
	case <-a.Idle():
		return true
	default:
		return false
	}
}

func TestHolderStaysOnlyWithSomethingToAcknowledge(t *testing.T) {
	inbox := presenceLog{}
	finishing := background.NewActivity()
	holders := newHolders(inbox, finishing)
	conn := NewConnection()
	for holder, c := range map[string]struct {
		conn               *Connection
		offered, following bool
		want               string
	}{
		"empty-handed": {conn, false, false, "released"},
		"offered":      {conn, true, false, "held"},
		"follower":     {conn, false, true, "held"},
		"on the bus":   {nil, true, false, "leased"},
	} {
		_, call := holders.Begin(t.Context(), c.conn, holder, true)
		call.End(c.offered, c.following)
		if inbox[holder] != c.want {
			t.Errorf("%s is %s, want %s", holder, inbox[holder], c.want)
		}
	}
	if isIdle(finishing) {
		t.Error("a shutdown would not wait for the acknowledgement")
	}
	holders.Disconnect(conn)
	if inbox["offered"] != "released" || inbox["follower"] != "released" || inbox["on the bus"] != "leased" || !isIdle(finishing) {
		t.Errorf("after the client has gone: %v", inbox)
	}
}

func TestRepeatedCallReplacesTheFirst(t *testing.T) {
	inbox := presenceLog{}
	holders := newHolders(inbox, background.NewActivity())
	firstCtx, first := holders.Begin(t.Context(), nil, "h", false)
	secondCtx, second := holders.Begin(t.Context(), nil, "h", false)
	if firstCtx.Err() == nil {
		t.Error("the first call goes on")
	}
	first.End(false, false)
	if inbox["h"] != "leased without end" || secondCtx.Err() != nil {
		t.Errorf("the first call's end left the holder %s", inbox["h"])
	}
	second.End(false, false)
}

func TestResultSupersedesAYield(t *testing.T) {
	file := filepath.Join(t.TempDir(), "yield")
	log := slog.New(slog.DiscardHandler)
	yields := loadYields(file, log)
	final := artifact.Yield{Epoch: 1, State: codec.Final, Data: "1"}
	before := yields.Deliveries()
	if stored, err := yields.Set(final, before); !stored || err != nil {
		t.Fatalf("%v, %v", stored, err)
	}
	yields.supersede()
	if stored, _ := yields.Set(final, before); stored {
		t.Error("a yield from before the result was stored")
	}
	restarted := loadYields(file, log)
	if state := restarted.State(1); state == nil || *state != codec.Superseded || restarted.State(2) != nil {
		t.Errorf("after a restart it is %v", codec.OrZero(state))
	}
}

func TestOnlyItsRunnerSpeaksForAJobsSession(t *testing.T) {
	registry := NewRegistry("a", nil)
	jobID := registry.NewID(ids.JobPrefix, "a", delivery.Assignee{})
	own := &Session{Name: jobID}
	registry.add(own)
	for _, c := range []struct {
		caller, forJob string
		want           *Session
	}{{"a", jobID, own}, {"b", jobID, nil}, {jobID, "", nil}} {
		if from, err := registry.BusRequester(c.caller, c.forJob); err != nil || from.Session != c.want || from.Operator {
			t.Errorf("%s for %q is %+v, %v", c.caller, c.forJob, from, err)
		}
	}
	if _, err := registry.BusRequester("a", "b"); !codec.InvalidArgument.Is(err) {
		t.Errorf("speaking for what is no job gives %v", err)
	}
}
