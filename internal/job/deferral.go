package job

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jobcar/jobcar/codec"
)

const (
	firstBackoff = time.Second
	maxBackoff   = 30 * time.Second
	// maxEarlier is how many of its earlier attempts a record keeps.
	maxEarlier = 10
)

// Deferral is the state of a job that waits for other jobs, or may be run again. Only
// its owner's record has one; see package deferred. To any other runner, each attempt
// is an ordinary job with a number.
type Deferral struct {
	// Deferred says that this sidecar begins the job's attempts. The rest is set only with it.
	Deferred bool `json:"deferred,omitempty"`
	// Waiting says that no attempt is under way. The job is then queued, and neither
	// the runner nor the tracker has it.
	Waiting bool `json:"waiting,omitempty"`
	// WaitingFor are the jobs of its After that have not been seen to complete.
	WaitingFor []string `json:"waiting_for,omitempty"`
	// RetryAt is the earliest time for the next attempt.
	RetryAt int64 `json:"retry_at,omitempty"`
	// Sending says that the attempt is on its way to a named runner, which may not have it yet.
	Sending bool `json:"sending,omitempty"`
	// StopAsked says that no attempt may begin any more.
	StopAsked bool `json:"stop_asked,omitempty"`
	// StartMissing says that the session has moved here, and the job's parameters are in its old home.
	StartMissing bool `json:"start_missing,omitempty"`
	// Earlier are the latest attempts whose results were discarded, oldest first.
	Earlier []EarlierAttempt `json:"earlier,omitempty"`
}

// EarlierAttempt is an attempt that has ended, and did not end its job.
type EarlierAttempt struct {
	Number     int           `json:"number"`
	Runner     string        `json:"runner,omitempty"`
	FinishedAt int64         `json:"finished"`
	Outcome    codec.Outcome `json:"outcome"`
	// GivenUp says that its owner called it lost, so it may still be running.
	GivenUp bool `json:"given_up,omitempty"`
}

func (a EarlierAttempt) String() string {
	how := string(a.Outcome.Cause)
	if a.Outcome.ExitCode != nil {
		how = fmt.Sprintf("exit code %d", *a.Outcome.ExitCode)
	}
	if a.Runner == "" {
		return fmt.Sprintf("attempt %d failed (%s)", a.Number, how)
	}
	return fmt.Sprintf("attempt %d failed on %s (%s)", a.Number, a.Runner, how)
}

// Backoff returns the pause after the attempt with that number.
func Backoff(attempt int) time.Duration {
	pause := firstBackoff
	for n := 1; n < attempt && pause < maxBackoff; n++ {
		pause *= 2
	}
	return min(pause, maxBackoff)
}

// HasAttemptsLeft reports whether another attempt may follow the latest.
func (r *Record) HasAttemptsLeft() bool {
	return r.Deferred && !r.StopAsked && r.Attempt < r.MaxAttempts
}

func (r *Record) wantsRetry(outcome codec.Outcome) bool {
	failed := r.RetryOn == codec.RetryFailed && outcome.Status() == codec.Failed
	return r.HasAttemptsLeft() && (failed || outcome.Cause == codec.Lost)
}

// WouldRetry reports whether the job would be run again if its present attempt ended this way.
func (r *Record) WouldRetry(outcome codec.Outcome) bool {
	return r.wantsRetry(outcome) && !r.StartMissing
}

// WaitForRetry is called on a record that has just been given an outcome. If that calls for
// another attempt, it takes the end back, leaves the job waiting, and returns true.
func (r *Record) WaitForRetry() bool {
	if r.Outcome == nil || !r.wantsRetry(*r.Outcome) {
		return false
	}
	if r.StartMissing {
		if outcome := *r.Outcome; !strings.Contains(outcome.Detail, MovedDetail) {
			outcome.Detail = strings.TrimSuffix(MovedDetail+"; "+outcome.Detail, "; ")
			r.Outcome = &outcome
		}
		return false
	}
	ended := EarlierAttempt{
		Number: r.Attempt, Runner: r.Runner, FinishedAt: r.FinishedAt, Outcome: *r.Outcome,
		GivenUp: r.EndedByOwner && r.Outcome.Cause == codec.Lost,
	}
	r.Earlier = slices.Concat(r.Earlier[max(0, len(r.Earlier)-maxEarlier+1):], []EarlierAttempt{ended})
	r.RetryAt = Now() + Backoff(r.Attempt).Milliseconds()
	r.wait()
	return true
}

// MovedDetail says why a job whose session has moved gets no further attempt.
const MovedDetail = "its session has moved to another home, which lacks the command to run it with"

// wait leaves the record with no attempt under way. It keeps the last one's process and
// keeper, by which what that has left running is found.
func (r *Record) wait() {
	r.Waiting = true
	r.Sending = false
	r.Lease = nil
	r.forgetPoolKey()
	r.State = State{Status: codec.Queued, AcceptedAt: r.AcceptedAt, Keeper: r.Keeper, Process: r.Process, Hosted: r.Hosted, HasEvents: r.HasEvents}
	r.Delivery = Delivery{}
	r.Placement = Placement{Runner: r.Runner, Pool: r.Pool}
	if r.Pool != "" {
		r.Runner = ""
	}
}

// UndoAttempt takes back a local attempt that never reached the keeper. One that this
// sidecar took from a pool is still in that queue, and so becomes a remote job again.
func (r *Record) UndoAttempt() {
	r.Keeper = ""
	if r.Pool == "" {
		r.Attempt = max(0, r.Attempt-1)
		r.wait()
		return
	}
	r.forgetPoolKey()
	r.Status = codec.Queued
	r.Remote = true
	r.Submitted = true
	r.ClaimedAt = Now()
}

// PoolHolder returns the holder under which a runner starts a job from a pool. It differs
// from any that the job's owner uses, who may be that runner.
func PoolHolder(id string) string { return "pool/" + id }

// forgetPoolKey lets this sidecar take the job from its pool again.
func (r *Record) forgetPoolKey() {
	taken := CallKey(r.Owner, PoolHolder(r.ID))
	r.Keys = slices.DeleteFunc(slices.Clone(r.Keys), func(key string) bool { return key == taken })
}

// TakeDeferral copies what must outlast an attempt from the record that this one replaces.
func (r *Record) TakeDeferral(old *Record) {
	r.Deferral = old.Deferral
	r.Waiting = false
	r.After = old.After
	r.HasEvents = old.HasEvents
}

// NeedsHandover reports whether the job has yet to be given to a runner or a pool.
func (r *Record) NeedsHandover() bool {
	notQueued := r.Remote && r.Runner == "" && !r.Submitted
	return !r.Ended() && (r.Waiting || r.Sending || notQueued)
}

// Discards reports whether the attempt with that number is over, and does not count.
func (r *Record) Discards(attempt int) bool {
	if !r.Deferred || attempt == 0 {
		return false
	}
	return attempt < r.Attempt || (len(r.Earlier) > 0 && attempt <= r.Earlier[len(r.Earlier)-1].Number)
}

// PrecedesAttempt reports whether this is a runner's record of an earlier attempt of
// owner's job than the given one.
func (r *Record) PrecedesAttempt(owner string, attempt int) bool {
	return r.Owner == owner && !r.Remote && !r.Deferred && r.Attempt > 0 && r.Attempt < attempt
}

// GivesWayTo reports whether a sidecar that has this record may take the given attempt from
// a pool: the record is its own of that attempt in the queue, or is of an earlier attempt.
func (r *Record) GivesWayTo(owner string, attempt int) bool {
	queuedByItself := r.Owner == owner && r.Remote && !r.Ended() && !r.Discards(attempt)
	return queuedByItself || r.PrecedesAttempt(owner, attempt)
}

// waitingDetail says what a waiting job waits for.
func (r *Record) waitingDetail() string {
	const maxNamed = 5
	switch {
	case len(r.WaitingFor) > maxNamed:
		return fmt.Sprintf("waiting for %s and %d more", strings.Join(r.WaitingFor[:maxNamed], ", "), len(r.WaitingFor)-maxNamed)
	case len(r.WaitingFor) > 0:
		return "waiting for " + strings.Join(r.WaitingFor, ", ")
	case len(r.Earlier) > 0:
		return fmt.Sprintf("%s; waiting to begin attempt %d of %d", r.Earlier[len(r.Earlier)-1], r.Attempt+1, r.MaxAttempts)
	}
	return "waiting to start"
}

// showWaiting adds to the view of a waiting job what it waits for.
func (r *Record) showWaiting(view *codec.Job) {
	view.PID = nil
	view.PGID = nil
	view.Detail = new(r.waitingDetail())
	view.WaitingFor = r.WaitingFor
	view.RetryAt = r.RetryAt
}

// earlierSteps returns the steps of the attempts before the latest.
func (r *Record) earlierSteps() []codec.Step {
	var steps []codec.Step
	for _, attempt := range r.Earlier {
		steps = append(steps, codec.Step{At: attempt.FinishedAt, Event: "discarded", Detail: attempt.String()})
	}
	return steps
}

// waitingStep returns the last step of a waiting job.
func (r *Record) waitingStep() codec.Step {
	step := codec.Step{At: r.AcceptedAt, Event: "queued", Detail: r.waitingDetail()}
	if len(r.Earlier) > 0 {
		step.At = r.Earlier[len(r.Earlier)-1].FinishedAt
	}
	return step
}
