package keeper

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/ring"
)

// answerAfter is how long whoever asked for a start waits for readiness. The
// keeper alone decides what came in time, so that either the answer tells of it
// or an event does, whenever a sidecar dies.
const answerAfter = 2 * time.Second

// readiness finds out when one process of a daemon is ready.
type readiness struct {
	*daemon
	logged <-chan struct{}  // nil once the line has come, or if none is awaited
	next   <-chan time.Time // nil when only that line can change anything

	printed addresses
	read    int64 // the output up to here is in printed
	// foundAt is when it was first seen to listen, and sure says that no better address can come.
	foundAt time.Time
	sure    bool
}

func (d *daemon) newReadiness() *readiness {
	r := &readiness{daemon: d, next: time.After(0), printed: addresses{}, read: d.from}
	if pattern, _ := codec.Pattern("ready_log", d.spec.ReadyLog); pattern != nil { // the sidecar has checked it
		r.logged = d.output.expect(pattern)
	}
	return r
}

// look brings the state up to date, and sets the time of the next look.
func (r *readiness) look() {
	s := &r.state
	was := r.state
	age := time.Since(r.began)
	timeout := protocol.Millis(r.spec.ReadyTimeoutMS)
	answered := r.state.Answered == r.state.Asked
	if !r.sure && r.logged == nil {
		r.findPort()
	}
	s.Ready = r.logged == nil && (s.Port != 0 || r.spec.Port == 0 && r.spec.ReadyLog != "")
	s.Overdue = !s.Ready && age >= timeout
	switch {
	case s.Ready && (!was.Ready || was.URL != "" && s.URL != was.URL):
		s.Detail = ""
		if answered {
			r.note(codec.DaemonReady, codec.Outcome{})
		}
	case s.Overdue && !was.Overdue:
		// One that was not said to listen or to log may be a watcher, and in order.
		s.Detail = r.lack()
		if answered && (r.spec.Port != 0 || r.spec.ReadyLog != "") {
			r.note(codec.DaemonNotReady, codec.Outcome{Detail: s.Detail})
		}
	}
	if s.Ready || s.Overdue || age >= answerAfter {
		s.Answered = s.Asked
	}
	if s.Ready != was.Ready || s.Overdue != was.Overdue || s.URL != was.URL || s.Answered != was.Answered {
		r.publish()
	}
	r.schedule(age, timeout)
}

// schedule looks ever less often. No event tells of another process's listen.
func (r *readiness) schedule(age, timeout time.Duration) {
	const soonest, latest = 10 * time.Millisecond, 5 * time.Second
	var waits []time.Duration
	if r.state.Port == 0 && r.logged == nil && (age < timeout || r.spec.Port != 0) {
		waits = append(waits, min(max(age/20, soonest), latest))
	} else if r.state.Port != 0 && !r.sure && age < timeout {
		waits = append(waits, max(age/4, printPatience))
	}
	if r.state.Answered != r.state.Asked {
		waits = append(waits, answerAfter-age)
	}
	if !r.state.Ready && !r.state.Overdue {
		waits = append(waits, timeout-age)
	}
	r.next = nil
	if len(waits) > 0 {
		r.next = time.After(slices.Min(waits))
	}
}

// printPatience is how long after it listens a daemon is given to print its address.
const printPatience = 50 * time.Millisecond

func (r *readiness) findPort() {
	listeners := proc.Listeners(r.tree.Members())
	r.readOutput()
	best, found := r.printed.choose(listeners, r.spec.Port)
	if !found {
		return
	}
	if r.foundAt.IsZero() {
		r.foundAt = time.Now()
	}
	evidence := r.printed.evidence(int(best.Port()))
	r.sure = evidence == printedAsURL
	if evidence > unmentioned || r.spec.ReadyLog != "" || time.Since(r.foundAt) >= printPatience {
		r.state.Port = int(best.Port())
		r.state.URL = r.printed.url(best)
	}
}

// readOutput passes the new lines to printed. Of a flood it takes the last.
func (r *readiness) readOutput() {
	const most = 128 << 10
	size := r.output.size.Load()
	if size == r.read {
		return
	}
	from := max(r.read, size-most)
	chunk, err := ring.Read(r.keeper.dir.Job(r.spawn.ID).Ring(), from, most)
	if err != nil {
		return // the ports alone decide
	}
	whole := bytes.LastIndexByte(chunk.Data, '\n') + 1
	for line := range bytes.Lines(chunk.Data[:whole]) {
		r.printed.read(string(line))
	}
	r.read = chunk.NextOffset - int64(len(chunk.Data)-whole)
}

func (r *readiness) lack() string {
	lack := "it listens on no port"
	if r.logged != nil {
		lack = "no line has matched ready_log"
	} else if r.spec.Port != 0 {
		lack = fmt.Sprintf("none of its processes listens on port %d", r.spec.Port)
	}
	return fmt.Sprintf("%s after %d ms", lack, r.spec.ReadyTimeoutMS)
}
