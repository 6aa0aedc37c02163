package top

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/screen"
)

// job is what is shown of a job, a daemon or a dead letter.
type job struct {
	id, owner, runner    string
	label, command, kind string
	status               codec.Status
	ending               string // how it ended, unless it simply succeeded
	url, dir             string
	pty                  bool
	epoch, seq           uint64
	startedAt, duration  int64 // in milliseconds
	restarts             int
	asOf                 time.Time // when this information was current

	dead           codec.Reason // why its result is a dead letter, if it is
	deadOutput     string
	fromDeadLetter bool // it is known only from its dead letter
	fromPending    bool // it is known only from its owner's list of pending items
}

func newJob(owner string, j *codec.Job, asOf time.Time) *job {
	const commandChars = 500
	kind := j.Type
	if j.Kind == codec.DaemonKind {
		kind = j.Kind
	}
	return &job{
		id:        j.ID,
		owner:     owner,
		runner:    codec.OrZero(j.Runner),
		label:     labelOf(j.AgentID, j.Description),
		command:   screen.Line(screen.Head(j.Command, commandChars)),
		kind:      kind,
		status:    j.Status,
		ending:    endingOf(codec.OrZero(j.Cause), j.ExitCode, j.Signal),
		url:       codec.OrZero(j.DaemonURL),
		dir:       screen.ShortPath(j.WorkingDir),
		pty:       j.PTY,
		epoch:     j.Epoch,
		seq:       codec.OrZero(j.Seq),
		startedAt: codec.OrZero(cmp.Or(j.StartedAt, j.FinishedAt)),
		duration:  codec.OrZero(j.DurationMS),
		restarts:  codec.OrZero(j.DaemonRestarts),
		asOf:      asOf,
	}
}

func jobFromDeadLetter(d *codec.DeadLetter) *job {
	r := &d.Result
	j := &job{
		id:             d.JobID,
		runner:         r.Runner,
		label:          labelOf(r.AgentID, r.Label),
		kind:           r.Type,
		status:         r.Status,
		ending:         endingOf(r.Cause, r.ExitCode, r.Signal),
		epoch:          d.Epoch,
		startedAt:      r.FinishedAt - r.DurationMS,
		duration:       r.DurationMS,
		fromDeadLetter: true,
	}
	if r.Sender != nil {
		j.kind = "message"
		j.label = screen.Line("message from " + r.Sender.From)
	}
	return j
}

func labelOf(agentID *string, description string) string {
	if agentID != nil {
		description = "[" + *agentID + "] " + description
	}
	return screen.Line(description)
}

func endingOf(cause codec.Cause, exitCode *int, signal *string) string {
	switch {
	case cause == codec.Signalled:
		return codec.OrZero(signal)
	case cause != codec.Exited:
		return string(cause)
	case codec.OrZero(exitCode) != 0:
		return "exit " + strconv.Itoa(*exitCode)
	}
	return ""
}

// The order in which jobs are listed.
const (
	activeRank = iota
	queuedRank
	endedRank
)

func (j *job) rank() int {
	switch {
	case j.status.Ended():
		return endedRank
	case j.status == codec.Queued:
		return queuedRank
	}
	return activeRank
}

// compareJobs orders by rank, and then puts the newest first.
func compareJobs(a, b *job) int {
	if order := cmp.Or(a.rank()-b.rank(), cmp.Compare(b.startedAt, a.startedAt), cmp.Compare(b.seq, a.seq)); order != 0 {
		return order
	}
	return strings.Compare(a.id, b.id)
}

// elapsed returns how long the job has run, in at most five characters.
func (j *job) elapsed() string {
	if j.startedAt == 0 || j.status == codec.EndedUnrecorded {
		return ""
	}
	d := protocol.Millis(j.duration)
	if !j.status.Ended() {
		d = max(0, time.Since(time.UnixMilli(j.startedAt)))
	}
	switch {
	case d < time.Second && j.status.Ended():
		return fmt.Sprint(d.Milliseconds(), "ms")
	case d < time.Minute:
		return fmt.Sprint(int(d.Seconds()), "s")
	case d < time.Hour:
		return fmt.Sprintf("%dm%02d", int(d.Minutes()), int(d.Seconds())%60)
	case d < 100*time.Hour:
		return fmt.Sprintf("%dh%02d", int(d.Hours()), int(d.Minutes())%60)
	}
	return fmt.Sprint(int(d.Hours()/24), "d")
}

// counts says how many jobs there are of each sort.
type counts struct{ running, queued, daemons, dead int }

func (c *counts) add(j *job) {
	switch {
	case j.dead != "":
		c.dead++
	case j.status.Ended(), j.status == codec.EndedUnrecorded:
	case j.kind == codec.DaemonKind:
		c.daemons++
	case j.status == codec.Queued:
		c.queued++
	default:
		c.running++
	}
}

// words describes the counts that are not zero.
func (c counts) words() (words []string) {
	if c.running > 0 {
		words = append(words, fmt.Sprint(c.running, " running"))
	}
	if c.queued > 0 {
		words = append(words, fmt.Sprint(c.queued, " queued"))
	}
	if c.daemons > 0 {
		words = append(words, plural(c.daemons, "daemon"))
	}
	if c.dead > 0 {
		words = append(words, fmt.Sprint(c.dead, " dead"))
	}
	return words
}
