package keeper

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/proc"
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
}

func (d *daemon) newReadiness() *readiness {
	r := &readiness{daemon: d, next: time.After(0)}
	if pattern, _ := codec.Pattern("ready_log", d.spec.ReadyLog); pattern != nil { // the sidecar has checked it
		r.logged = d.output.expect(pattern)
	}
	return r
}

// look brings the state up to date, and sets the time of the next look.
func (r *readiness) look() {
	s, was, age := &r.state, r.state, time.Since(r.began)
	timeout, answered := codec.Millis(r.spec.ReadyTimeoutMS), r.state.Answered == r.state.Asked
	if s.Port == 0 && r.logged == nil {
		r.findPort()
	}
	s.Ready = r.logged == nil && (s.Port != 0 || r.spec.Port == 0 && r.spec.ReadyLog != "")
	s.Overdue = !s.Ready && age >= timeout
	switch {
	case s.Ready && !was.Ready:
		if s.Detail = ""; answered {
			r.note(codec.DaemonReady, codec.Outcome{})
		}
	case s.Overdue && !was.Overdue:
		// One that was not said to listen or to log may be a watcher, and in order.
		if s.Detail = r.lack(); answered && (r.spec.Port != 0 || r.spec.ReadyLog != "") {
			r.note(codec.DaemonNotReady, codec.Outcome{Detail: s.Detail})
		}
	}
	if s.Ready || s.Overdue || age >= answerAfter {
		s.Answered = s.Asked
	}
	if s.Ready != was.Ready || s.Overdue != was.Overdue || s.Port != was.Port || s.Answered != was.Answered {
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
	}
	if r.state.Answered != r.state.Asked {
		waits = append(waits, answerAfter-age)
	}
	if !r.state.Ready && !r.state.Overdue {
		waits = append(waits, timeout-age)
	}
	if r.next = nil; len(waits) > 0 {
		r.next = time.After(slices.Min(waits))
	}
}

func (r *readiness) findPort() {
	for _, address := range proc.Listeners(r.spawn.ID, r.process) {
		if port := int(address.Port()); r.spec.Port == 0 || r.spec.Port == port {
			r.state.Port, r.state.URL = port, urlOf(address)
			return
		}
	}
}

// urlOf names the family that is listened on, since another process may have
// the same port in the other.
func urlOf(address netip.AddrPort) string {
	switch address.Addr() {
	case netip.IPv4Unspecified():
		return fmt.Sprintf("http://127.0.0.1:%d", address.Port())
	case netip.IPv6Unspecified(): // as a rule both families, of which a machine may have either
		return fmt.Sprintf("http://localhost:%d", address.Port())
	}
	return "http://" + address.String()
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
