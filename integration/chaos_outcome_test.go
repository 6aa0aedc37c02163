package integration

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/marshal"
)

// jobJudge checks that each result tells the truth about its job.
type jobJudge struct {
	*chaos
	steps         steps
	results, byID map[string]codec.Result // by token, and by job id
	// decidedAt has, for a group whose condition was met, when its first member met it. In Unix ms.
	decidedAt map[string]int64
}

// steps has the positions of each line of the file "ran", such as begin:t7.1 and end:t7.1.
type steps map[string][]int

func (c *chaos) readSteps() steps {
	all := steps{}
	for position, line := range strings.Fields(readFile(c.t, c.path("ran"))) {
		all[line] = append(all[line], position)
	}
	return all
}

func (s steps) has(line string) bool { return len(s[line]) > 0 }

// outOfOrder reports whether both lines were written, and the second one first.
func (s steps) outOfOrder(first, second string) bool {
	return s.has(first) && s.has(second) && s[second][0] < s[first][0]
}

func lastAttempt(r codec.Result) int { return max(1, r.Attempts) }

func (j *jobJudge) judgeOutcome(accepted acceptedJob) {
	r, found := j.results[accepted.token]
	if !found {
		return
	}
	if accepted.from != "" {
		if r.Result != accepted.token || codec.OrZero(r.Sender).From != accepted.from {
			j.note(wrong, "%+v came as %s", accepted, marshal.JSON.Encode(r))
		}
		return
	}
	for _, name := range accepted.features() {
		j.tally[name]++
	}
	j.tally["results with cause "+string(r.Cause)]++
	for _, problem := range []string{j.checkAttempts(accepted, r), j.checkAfter(accepted, r), j.checkCause(accepted, r)} {
		if problem != "" {
			r.Structured = nil // it may be long
			j.note(wrong, "\n%s: %+v gave %.1500s", problem, accepted, marshal.JSON.Encode(r))
		}
	}
}

// happenedDuring reports whether one of the times lies in a job's life. It allows for a sidecar
// that has yet to notice.
func happenedDuring(times []time.Time, accepted acceptedJob, r codec.Result) bool {
	return slices.ContainsFunc(times, func(at time.Time) bool {
		return accepted.askedAt.Before(at.Add(10*time.Second)) && at.UnixMilli() <= r.FinishedAt
	})
}

// mayBeLost reports whether an attempt of the job had a reason to be lost. For a worker's,
// a busy machine is reason enough.
func (j *jobJudge) mayBeLost(accepted acceptedJob, r codec.Result) bool {
	return accepted.kind == workerJob || slices.ContainsFunc(accepted.runners(), func(runner string) bool {
		return happenedDuring(j.losses[runner], accepted, r)
	})
}

// leftBehind reports whether the job needed the parameters that were in its session's old home.
func (j *jobJudge) leftBehind(accepted acceptedJob, r codec.Result) bool {
	isDeferred := accepted.maxAttempts > 1 || accepted.after != ""
	return isDeferred && happenedDuring(j.moves[accepted.owner], accepted, r) && strings.Contains(codec.OrZero(r.Detail), job.MovedDetail)
}

// isCancelled reports whether the job's group had a reason to cancel it.
func (j *jobJudge) isCancelled(accepted acceptedJob, r codec.Result) bool {
	at, decided := j.decidedAt[accepted.group]
	return decided && at <= r.FinishedAt
}

// Each check returns what is wrong, or "".

func (j *jobJudge) checkAttempts(accepted acceptedJob, r codec.Result) string {
	last := lastAttempt(r)
	if last > 1 {
		j.tally["jobs that were run again"]++
	}
	for attempt := 1; attempt <= accepted.maxAttempts+1; attempt++ {
		begin := "begin:" + accepted.label(attempt)
		if len(j.steps[begin]) > 1 {
			j.note(ranTwice, "attempt %d of %+v", attempt, accepted)
		}
		// The old home may have sent one more just before it died.
		if attempt > last && j.steps.has(begin) && (attempt > last+1 || r.Cause != codec.Lost || !j.leftBehind(accepted, r)) {
			return "an attempt later than the result's has run"
		}
		// Nothing can stop a worker whose lease has run out.
		if accepted.kind != workerJob && j.steps.outOfOrder("end:"+accepted.label(attempt-1), begin) {
			return "two attempts overlapped"
		}
	}
	if last > accepted.maxAttempts || last > accepted.failures+1 && !j.mayBeLost(accepted, r) {
		return "too many attempts"
	}
	wantsAnother := r.Cause == codec.Lost || accepted.failures > 0 && r.Status == codec.Failed
	// The attempt that a move finds is the last. If it exits, its result is its runner's, and does not mention the move.
	wasLast := j.leftBehind(accepted, r) || r.Cause == codec.Exited && j.openInMove[accepted.id]
	if wantsAnother && last < accepted.maxAttempts && !wasLast && !j.isCancelled(accepted, r) {
		return "too few attempts"
	}
	return ""
}

func (j *jobJudge) checkAfter(accepted acceptedJob, r codec.Result) string {
	before, waited := j.results[accepted.after]
	begin := "begin:" + accepted.label(1)
	switch {
	case r.Cause == codec.Dependency && (!waited || before.Status == codec.Completed):
		return "cancelled with no failed dependency"
	case !waited:
	case before.Status != codec.Completed && (j.steps.has(begin) || r.Cause == codec.Exited):
		return "it ran, though its dependency did not complete"
	case j.steps.outOfOrder(fmt.Sprint("end:", accepted.after, ".", lastAttempt(before)), begin):
		return "it began before its dependency ended"
	}
	return ""
}

func (j *jobJudge) checkCause(accepted acceptedJob, r codec.Result) string {
	switch {
	case r.Cause == codec.Exited:
		return j.checkExited(accepted, r)
	case r.Cause == codec.Dependency, r.Cause == codec.Stopped && j.isCancelled(accepted, r):
	case r.Cause == codec.Lost && (j.mayBeLost(accepted, r) || j.leftBehind(accepted, r)):
	case r.Cause == codec.Lost && j.isCancelled(accepted, r) && strings.Contains(codec.OrZero(r.Detail), "did not answer"):
	// Its group gave up sending it, and the runner's new home cannot say whether the old one had it.
	case r.Cause == codec.Lost && j.isCancelled(accepted, r) && happenedDuring(j.drains[accepted.on], accepted, r) && !j.steps.has("begin:"+accepted.label(lastAttempt(r))):
	default:
		return "nothing explains its cause"
	}
	return ""
}

func (j *jobJudge) checkExited(accepted acceptedJob, r codec.Result) string {
	last := lastAttempt(r)
	listed, left := map[string]string{}, map[string]string{}
	for _, file := range r.Files {
		listed[file.Name] = fmt.Sprint(file.Size, " ", file.SHA256)
	}
	for name, data := range accepted.files(last) {
		left[name] = fmt.Sprintf("%d %x", len(data), sha256.Sum256(data))
	}
	data := codec.OrZero(r.Structured)
	hasData := accepted.inputBytes > 0 && (accepted.kind != workerJob || r.Status == codec.Completed)
	isDeadLetter := !j.readBack[accepted.id] && data.DataURI != "" // which only points to large data
	switch {
	case accepted.sleep == untilCancelled:
		return "its group did not cancel it"
	case !j.steps.has("end:" + accepted.label(last)):
		return "it did not run to its end"
	case *r.ExitCode != accepted.exitCodeOf(last) || strings.TrimSuffix(r.Result, "\n") != accepted.output(last):
		return "not its last attempt's exit code and output"
	case r.Omitted != "" || !maps.Equal(listed, left):
		return "not its last attempt's files"
	case hasData && !isDeadLetter && string(data.Data) != string(accepted.input()):
		return "its data is not whole: " + data.DataError
	case accepted.worktree && codec.OrZero(r.Patch) != codec.Patch{Files: 1, Insertions: 1}:
		return "not its last attempt's patch"
	}
	return ""
}

// judgeGroup checks that a group's results were held, and then released together with true counts.
func (j *jobJudge) judgeGroup(group acceptedGroup, sightings map[string][]sighting) {
	j.tally["groups until "+string(group.until)]++
	deciding := map[codec.Until]codec.Status{codec.UntilFirstSuccess: codec.Completed, codec.UntilFirstFailure: codec.Failed}[group.until]
	counts := map[codec.Status]int{}
	batches := map[*codec.Batch]bool{}
	adopted := false
	for _, id := range group.jobIDs {
		r, found := j.byID[id]
		counts[r.Status]++
		adopted = adopted || r.Moved
		if found && r.Group != group.name {
			j.note(wrong, "%s of %+v came as a member of %q", id, group, r.Group)
		}
		if at, decided := j.decidedAt[group.name]; found && r.Status == deciding && (!decided || r.FinishedAt < at) {
			j.decidedAt[group.name] = r.FinishedAt
		}
		for _, s := range sightings[id] {
			batches[s.batch] = true
		}
	}
	status := codec.GroupStatus{
		Group: group.name, Done: true, Total: len(group.jobIDs),
		Completed: counts[codec.Completed], Failed: counts[codec.Failed], Cancelled: counts[codec.Cancelled],
	}
	lastBatches := 0
	for batch := range batches {
		if !batch.More {
			lastBatches++
		}
		var ranks []int
		for _, r := range batch.Results {
			if r.Group == group.name {
				ranks = append(ranks, slices.Index([]codec.Status{codec.Failed, codec.Completed, codec.Cancelled}, r.Status))
			}
		}
		if !slices.IsSorted(ranks) {
			j.note(wrong, "the failures of %+v did not come first", group)
		}
		for _, report := range batch.Groups {
			if report.Group == group.name && report.GroupStatus != status {
				j.note(wrong, "%+v was reported as %+v", status, report)
			}
		}
	}
	if lastBatches > 1 && !adopted { // those that were dead letters come back one by one
		j.note(wrong, "%+v was released in %d parts", group, lastBatches)
	}
}

// readBackFiles compares every byte of the files and patches of the results that an agent has been given.
func (c *chaos) readBackFiles(a *agent) {
	sightings, _ := c.readTranscripts(a.session + ".")
	a.mu.Lock()
	jobs := slices.Clone(a.jobs)
	a.mu.Unlock()
	for _, accepted := range jobs {
		seen := sightings[accepted.id]
		if len(seen) == 0 || seen[0].result.Cause != codec.Exited || c.readBack[accepted.id] {
			continue
		}
		c.readBack[accepted.id] = true
		last := lastAttempt(seen[0].result)
		for name, want := range accepted.files(last) {
			if got, err := a.read("artifact://" + accepted.id + "/" + name); !bytes.Equal(got, want) {
				c.note(wrong, "the file %s of %+v has %d bytes (%v)", name, accepted, len(got), err)
			}
			c.tally["bytes of files read back"] += len(want)
		}
		if accepted.worktree {
			if got, err := a.read("patch://" + accepted.id); !bytes.HasSuffix(got, []byte("\n first\n+"+accepted.label(last)+"\n")) {
				c.note(wrong, "%+v has the patch %q (%v)", accepted, got, err)
			}
		}
	}
}
