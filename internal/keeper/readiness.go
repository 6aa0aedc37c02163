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

const (
	// startReplyTimeout is how long the caller of a start waits for the daemon to be
	// ready. Readiness before then is in the reply, and after it in an event. The
	// keeper decides which, so that the owner is told once even if the sidecar dies.
	startReplyTimeout = 2 * time.Second
	// printTimeout is how long a daemon that has begun to listen is given to print its address.
	printTimeout = 50 * time.Millisecond
)

// readiness finds out when one process of a daemon is ready, and at which URL.
type readiness struct {
	*daemon
	// logged is closed when a line matches ready_log. It is nil after that, or without a ready_log.
	logged <-chan struct{}
	// nextCheck is nil when there is nothing to poll for.
	nextCheck <-chan time.Time

	printed        printedAddresses
	scanned        int64     // the output before this offset has been added to printed
	listeningSince time.Time // when the daemon was first seen to listen
	addressFinal   bool      // no better address can turn up
}

func (d *daemon) newReadiness() *readiness {
	r := &readiness{daemon: d, nextCheck: time.After(0), printed: printedAddresses{}, scanned: d.outputStart}
	if pattern, _ := codec.Pattern("ready_log", d.spec.ReadyLog); pattern != nil { // the sidecar has validated it
		r.logged = d.output.expect(pattern)
	}
	return r
}

// check updates the daemon's state, publishes any change, and schedules the next check.
func (r *readiness) check() {
	state := &r.state
	was := r.state
	age := time.Since(r.began)
	timeout := protocol.Millis(r.spec.ReadyTimeoutMS)
	replied := was.StartsAnswered == was.StartsRequested // if so, the owner can only be told by an event
	awaitingLog := r.logged != nil

	if !r.addressFinal && !awaitingLog {
		r.findPort()
	}
	logIsEnough := r.spec.Port == 0 && r.spec.ReadyLog != ""
	state.Ready = !awaitingLog && (state.Port != 0 || logIsEnough)
	state.Overdue = !state.Ready && age >= timeout
	switch {
	case state.Ready && (!was.Ready || was.URL != "" && state.URL != was.URL):
		state.Detail = ""
		if replied {
			r.addEvent(codec.DaemonReady, codec.Outcome{})
		}
	case state.Overdue && !was.Overdue:
		state.Detail = r.whyNotReady()
		// A daemon with no port and no ready_log may be a file watcher that is working fine.
		if replied && (r.spec.Port != 0 || r.spec.ReadyLog != "") {
			r.addEvent(codec.DaemonNotReady, codec.Outcome{Detail: state.Detail})
		}
	}
	if state.Ready || state.Overdue || age >= startReplyTimeout {
		state.StartsAnswered = state.StartsRequested
	}
	if state.Ready != was.Ready || state.Overdue != was.Overdue || state.URL != was.URL || state.StartsAnswered != was.StartsAnswered {
		r.publish()
	}
	r.schedule(age, timeout)
}

// schedule sets nextCheck. The system has no event for another process starting
// to listen, so the keeper polls, less often as the process gets older.
func (r *readiness) schedule(age, timeout time.Duration) {
	const minInterval, maxInterval = 10 * time.Millisecond, 5 * time.Second
	var waits []time.Duration
	if r.state.Port == 0 && r.logged == nil && (age < timeout || r.spec.Port != 0) {
		waits = append(waits, min(max(age/20, minInterval), maxInterval)) // for a port
	} else if r.state.Port != 0 && !r.addressFinal && age < timeout {
		waits = append(waits, max(age/4, printTimeout)) // for a better address
	}
	if r.state.StartsAnswered != r.state.StartsRequested {
		waits = append(waits, startReplyTimeout-age)
	}
	if !r.state.Ready && !r.state.Overdue {
		waits = append(waits, timeout-age)
	}
	r.nextCheck = nil
	if len(waits) > 0 {
		r.nextCheck = time.After(slices.Min(waits))
	}
}

// findPort sets the daemon's port and URL from what it listens on and what it has printed.
func (r *readiness) findPort() {
	listeners := proc.Listeners(r.tree.Members())
	r.scanOutput()
	best, found := r.printed.choose(listeners, r.spec.Port)
	if !found {
		return
	}
	if r.listeningSince.IsZero() {
		r.listeningSince = time.Now()
	}
	evidence := r.printed.evidence(int(best.Port()))
	r.addressFinal = evidence == printedAsURL
	if evidence > unmentioned || r.spec.ReadyLog != "" || time.Since(r.listeningSince) >= printTimeout {
		r.state.Port = int(best.Port())
		r.state.URL = r.printed.url(best)
	}
}

// scanOutput adds the new whole lines of output to printed. If there are very many, it takes only the last.
func (r *readiness) scanOutput() {
	const maxBytes = 128 << 10
	size := r.output.size.Load()
	if size == r.scanned {
		return
	}
	from := max(r.scanned, size-maxBytes)
	chunk, err := ring.Read(r.keeper.dir.Job(r.spawn.ID).Ring(), from, maxBytes)
	if err != nil {
		return // the open ports alone decide
	}
	end := bytes.LastIndexByte(chunk.Data, '\n') + 1
	for line := range bytes.Lines(chunk.Data[:end]) {
		r.printed.scan(string(line))
	}
	r.scanned = chunk.NextOffset - int64(len(chunk.Data)-end)
}

func (r *readiness) whyNotReady() string {
	why := "it listens on no port"
	if r.logged != nil {
		why = "no line has matched ready_log"
	} else if r.spec.Port != 0 {
		why = fmt.Sprintf("none of its processes listens on port %d", r.spec.Port)
	}
	return fmt.Sprintf("%s after %d ms", why, r.spec.ReadyTimeoutMS)
}
