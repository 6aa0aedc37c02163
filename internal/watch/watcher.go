// Package watch turns a job's output into events: lines that match a pattern, a
// silence, and a prompt that waits for input. It runs in the keeper.
//
// What always holds:
//
//   - Write never waits for the pattern. It only looks for the pattern's fixed words, and
//     queues what may match for the watcher's goroutine.
//   - Memory is bounded. Output that does not fit the queue is counted, and the next
//     matched event says how much that was.
//   - Events come at a bounded rate, in order, and none comes after Close.
package watch

import (
	"fmt"
	"strconv"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/notify"
)

const (
	// matchInterval is the least time between two matched events, except for the last.
	matchInterval = 5 * time.Second
	// unfinishedAfter is the silence after which a line without an end is searched.
	unfinishedAfter = 500 * time.Millisecond
	// promptAfter is the silence after which a line without an end counts as a prompt.
	promptAfter = 2 * time.Second
	// silenceBurst events of silences and prompts may come in a row. After that they come
	// once in each matchInterval.
	silenceBurst = 10
	// closeTimeout is how long a job's end may wait for the search to catch up.
	closeTimeout = 2 * time.Second
	// While output keeps coming, the search rests restFactor times as long as it has
	// worked, each time that it has worked for workSlice. No rest is longer than maxRest.
	restFactor = 4
	workSlice  = time.Millisecond
	maxRest    = 200 * time.Millisecond
)

// Spec is what to watch for. The zero value is no watch.
type Spec struct {
	Pattern string        `json:"pattern,omitempty"`
	Quiet   time.Duration `json:"quiet,omitempty"`
}

// Event is something that the job's owner should be told. Its origin has no JobID yet.
type Event struct {
	ID     string            `json:"id"`
	At     int64             `json:"at"` // Unix ms
	Text   string            `json:"text"`
	Origin codec.EventOrigin `json:"origin"`
}

// Watcher watches one job. It is safe for concurrent use, and must be closed.
type Watcher struct {
	emit func(Event) // called from the watcher's goroutine, with no lock held
	wake notify.Notifier

	mu        sync.Mutex    // no other lock is taken under it
	done      chan struct{} // nil until the goroutine starts; closed when it has ended
	closedAt  time.Time
	writtenAt time.Time
	spec      Spec
	size      int64     // of the job's output
	splitter  *splitter // nil without a pattern
	backlog   backlog
	matches   matches
	prompt    *prompt // nil unless the job takes input

	// When each thing is due, if nothing is printed before. Zero means never.
	unfinishedAt, quietAt, promptAt time.Time
	silences                        *rate.Limiter

	series string // of the events' ids
	count  int
}

// New returns a watcher with no watch. If takesInput is set, it reports prompts.
func New(takesInput bool, emit func(Event)) *Watcher {
	w := &Watcher{emit: emit, wake: notify.New()}
	if takesInput {
		w.prompt = &prompt{}
	}
	return w
}

// Set replaces the watch, for output from now on. The same watch again changes nothing.
func (w *Watcher) Set(spec Spec) error {
	search, err := newSearch(spec.Pattern)
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if spec == w.spec || !w.closedAt.IsZero() {
		return nil
	}
	w.spec = spec
	w.splitter = nil
	if search != nil {
		w.splitter = &splitter{search: search}
	}
	w.matches.notBefore = time.Time{}
	if spec == (Spec{}) {
		w.backlog = backlog{}
		w.matches.discard()
	}
	w.unfinishedAt = time.Time{}
	w.quietAt = time.Time{}
	if spec.Quiet > 0 {
		w.quietAt = time.Now().Add(spec.Quiet)
	}
	w.signal()
	return nil
}

// Write takes the next piece of output, which ends at the given offset.
func (w *Watcher) Write(p []byte, end int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.spec == (Spec{}) && w.prompt == nil || !w.closedAt.IsZero() {
		return
	}
	w.size = end
	now := time.Now()
	w.writtenAt = now
	// A time that only moves later needs no wake-up: the goroutine looks again when it comes.
	wake := false
	postpone := func(at *time.Time, delay time.Duration) {
		wake = wake || at.IsZero()
		*at = now.Add(delay)
	}
	if w.spec.Quiet > 0 {
		postpone(&w.quietAt, w.spec.Quiet)
	}
	if w.prompt != nil {
		w.prompt.write(p)
		postpone(&w.promptAt, promptAfter)
	}
	if w.splitter != nil {
		w.splitter.write(p, end, &w.backlog)
		postpone(&w.unfinishedAt, unfinishedAfter)
	}
	if wake || !w.backlog.empty() {
		w.signal()
	}
}

// Answered says that the job has been given input, so what it has printed is no prompt
// any more. If last is set, it can take no more.
func (w *Watcher) Answered(last bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.promptAt = time.Time{}
	if last {
		w.prompt = nil
	} else if w.prompt != nil {
		w.prompt.reported = ""
	}
}

// ProcessEnded ends the last line of output. A daemon's next process may write more.
func (w *Watcher) ProcessEnded() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.promptAt = time.Time{}
	if w.prompt != nil {
		w.prompt = &prompt{}
	}
	if w.splitter != nil {
		w.splitter.endLine(w.size, &w.backlog)
		w.signal()
	}
}

// Close emits the matches that are still held back, and returns when that is done.
func (w *Watcher) Close() {
	w.ProcessEnded()
	w.mu.Lock()
	w.closedAt = time.Now()
	w.quietAt = time.Time{}
	w.promptAt = time.Time{}
	done := w.done
	w.mu.Unlock()
	if done != nil {
		w.wake.Notify()
		<-done
	}
}

// signal wakes the goroutine, and starts it the first time, since most jobs never need
// one. The caller holds the lock.
func (w *Watcher) signal() {
	if w.done == nil {
		w.done = make(chan struct{})
		w.series = ids.EventPrefix + ids.RandomToken()
		w.silences = rate.NewLimiter(rate.Every(matchInterval), silenceBurst)
		go w.run()
	}
	w.wake.Notify()
}

func (w *Watcher) run() {
	defer close(w.done)
	var worked time.Duration // since the last rest
	for {
		began := time.Now()
		searched := w.searchNext()
		worked += time.Since(began)
		events, next, finished := w.takeDue()
		for _, e := range events {
			w.emit(e)
		}
		if finished {
			return
		}
		if worked >= workSlice {
			w.rest(worked)
			worked = 0
		}
		if searched {
			continue
		}
		var timer <-chan time.Time
		if !next.IsZero() {
			timer = time.After(time.Until(next))
		}
		select {
		case <-w.wake:
		case <-timer:
		}
	}
}

// rest pauses the search if the job is still printing. The keeper has one thread, so a
// search that never paused would hold up the copying of output, and with it the job.
func (w *Watcher) rest(worked time.Duration) {
	const stillPrinting = 50 * time.Millisecond
	w.mu.Lock()
	printing := w.closedAt.IsZero() && time.Since(w.writtenAt) < worked+stillPrinting
	w.mu.Unlock()
	if printing {
		time.Sleep(min(restFactor*worked, maxRest))
	}
}

// searchNext searches the oldest queued block, and reports whether there was one.
func (w *Watcher) searchNext() bool {
	w.mu.Lock()
	if !w.closedAt.IsZero() && time.Since(w.closedAt) > closeTimeout {
		w.backlog.shrinkTo(0)
	}
	w.matches.unsearched += w.backlog.takeDropped()
	next, found := w.backlog.pop()
	w.mu.Unlock()
	if !found {
		return false
	}
	lines, count := next.search.run(next)

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.spec != (Spec{}) { // or else the watch has been ended meanwhile
		w.matches.add(lines, count)
	}
	return true
}

// takeDue returns the events whose time has come, and when to look again, or zero for
// never. finished says that there will be no more.
func (w *Watcher) takeDue() (events []Event, next time.Time, finished bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	add := func(text string, origin codec.EventOrigin) {
		w.count++
		events = append(events, Event{ID: w.series + strconv.Itoa(w.count), At: now.UnixMilli(), Text: text, Origin: origin})
	}
	isDue := func(at time.Time) bool { return !at.IsZero() && !now.Before(at) }
	finished = !w.closedAt.IsZero() && w.backlog.empty()

	if isDue(w.unfinishedAt) {
		w.unfinishedAt = time.Time{}
		w.splitter.queueUnfinished(w.size, &w.backlog)
		w.wake.Notify()
	}
	if w.matches.any() && (finished || !now.Before(w.matches.notBefore)) {
		add(w.matches.take())
		w.matches.notBefore = now.Add(matchInterval)
	}
	if isDue(w.quietAt) && w.allowSilence(&w.quietAt, now) {
		add(fmt.Sprintf("No output for %s.", w.spec.Quiet), codec.EventOrigin{Kind: codec.Quiet})
	}
	if isDue(w.promptAt) {
		if text := w.prompt.unreported(); text == "" {
			w.promptAt = time.Time{}
		} else if w.allowSilence(&w.promptAt, now) {
			w.prompt.reported = text
			add(text, codec.EventOrigin{Kind: codec.InputWanted, Offset: w.size})
		}
	}

	times := []time.Time{w.unfinishedAt, w.quietAt, w.promptAt}
	if w.matches.any() {
		times = append(times, w.matches.notBefore)
	}
	for _, at := range times {
		if !at.IsZero() && (next.IsZero() || at.Before(next)) {
			next = at
		}
	}
	return events, next, finished
}

// allowSilence reports whether an event that is due at *at may come now. If so it clears
// *at, and otherwise sets it to when to ask again.
func (w *Watcher) allowSilence(at *time.Time, now time.Time) bool {
	if !w.silences.AllowN(now, 1) {
		*at = now.Add(time.Second)
		return false
	}
	*at = time.Time{}
	return true
}
