package integration

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
)

// The checker believes only the hosts' own notes, the transcripts, the file that
// each job wrote to, and the list of dead letters.

// Kinds of fault.
const (
	missing      = "lost"
	repeated     = "repeated"
	misdelivered = "misdelivered"
	wrong        = "wrong"
	ranTwice     = "ran twice"
	grew         = "grew"
)

type verdict struct {
	tally   map[string]int
	faults  map[string][]string
	samples []sample
}

func newVerdict() verdict { return verdict{tally: map[string]int{}, faults: map[string][]string{}} }

func (v verdict) note(kind, format string, args ...any) {
	v.faults[kind] = append(v.faults[kind], fmt.Sprintf(format, args...))
}

func (v verdict) String() string {
	var b strings.Builder
	for _, name := range slices.Sorted(maps.Keys(v.tally)) {
		fmt.Fprintf(&b, "\n%7d %s", v.tally[name], name)
	}
	for _, kind := range []string{missing, repeated, misdelivered, wrong, ranTwice, grew} {
		fmt.Fprintf(&b, "\n%7d %s %s", len(v.faults[kind]), kind, strings.Join(v.faults[kind][:min(3, len(v.faults[kind]))], "; "))
	}
	for _, s := range v.samples {
		fmt.Fprintf(&b, "\n%+v", s)
	}
	return b.String()
}

type sighting struct {
	transcript string
	result     codec.Result
	position   int // among the items of that transcript
	batch      *codec.Batch
	// dropsEvents says that it was taken by a call that takes no events.
	dropsEvents bool
}

// takenWithoutEvents stands as the owner of a batch that was taken by such a call.
const takenWithoutEvents = "hub jobs"

// readTranscripts returns the results and messages by id, and the events by job. It reads the
// files whose names have the prefix.
func (c *chaos) readTranscripts(prefix string) (results, events map[string][]sighting) {
	results = map[string][]sighting{}
	events = map[string][]sighting{}
	position := 0
	for path, text := range filesUnder(c.t, c.path("transcripts")) {
		if !strings.HasPrefix(filepath.Base(path), prefix) {
			continue
		}
		for line := range strings.Lines(string(text)) {
			var batch codec.Batch
			if json.Unmarshal([]byte(line), &batch) != nil && strings.HasSuffix(line, "\n") { // a last line may be torn
				c.note(wrong, "%s has the line %.80q", path, line)
			}
			for _, r := range batch.Items() {
				position++
				s := sighting{filepath.Base(path), r, position, &batch, batch.Owner == takenWithoutEvents}
				if r.Event != nil {
					events[r.About()] = append(events[r.About()], s)
				} else {
					results[r.JobID] = append(results[r.JobID], s)
				}
			}
		}
	}
	return results, events
}

func (c *chaos) judge(samples []sample) verdict {
	c.samples = samples
	sightings, events := c.readTranscripts("")
	j := &jobJudge{chaos: c, steps: c.readSteps(), results: map[string]codec.Result{}, byID: map[string]codec.Result{}, decidedAt: map[string]int64{}}
	for _, a := range c.agents {
		c.tally["batches taken by hub snapshots"] += int(a.snapshots.Load())
		letters := map[string]codec.DeadLetter{}
		for _, d := range reply[codec.DeadList](a.world, "dead", "list", "--limit", "1000000").DeadLetters {
			letters[d.JobID] = d
			if d.Result.Event != nil {
				c.note(wrong, "the event %s is a dead letter", d.JobID)
			}
		}
		for _, job := range a.jobs {
			letter, dead := letters[job.id]
			if dead && (letter.Reason != codec.StaleEpoch || job.conversation == a.now.Load().key) {
				c.note(wrong, "%+v is dead as %s", job, letter.Reason)
			}
			if result, found := c.judgeDelivery(job, sightings[job.id], dead, letter.Result); found {
				j.results[job.token] = result
				j.byID[job.id] = result
			}
			c.judgeEvents(job, events[job.id], sightings[job.id])
		}
		for _, group := range a.groups {
			j.judgeGroup(group, sightings)
		}
		for _, job := range a.jobs {
			j.judgeOutcome(job)
			delete(sightings, job.id)
			delete(events, job.id)
		}
	}
	for id, seen := range sightings {
		c.note(repeated, "%s, which nobody was told of, has the result of %s", id, seen[0].result.Label)
	}
	for id := range events {
		c.note(repeated, "%s, which nobody was told of, has events", id)
	}
	c.checkGrowth()
	return c.verdict
}

// judgeDelivery checks that a job's result came once, to its conversation, or else is a dead letter.
func (v verdict) judgeDelivery(job acceptedJob, seen []sighting, dead bool, letter codec.Result) (result codec.Result, found bool) {
	v.tally[map[bool]string{true: "jobs", false: "messages"}[job.from == ""]]++
	switch {
	case len(seen) == 0 && !dead:
		v.note(missing, "%+v", job)
		return result, false
	case len(seen) == 0:
		v.tally["dead letters"]++
		return letter, true
	case len(seen) > 1:
		v.note(repeated, "%+v", job)
	case dead: // written, and the conversation changed before it could be acknowledged
		v.tally["in a transcript and a dead letter"]++
	default:
		v.tally["in a transcript"]++
	}
	for _, s := range seen {
		if s.transcript != job.owner+"."+job.conversation {
			v.note(misdelivered, "%+v is in %s", job, s.transcript)
		}
	}
	return seen[0].result, true
}

// judgeEvents checks that a job's events came once, to its conversation, and before its result.
func (v verdict) judgeEvents(job acceptedJob, events, results []sighting) {
	// A job that did not exit, or a result that was taken without its events, promises none.
	promised := len(results) == 1 && !results[0].dropsEvents && results[0].result.Cause == codec.Exited
	seen := map[string]bool{}
	matches := map[string]int{} // by line, of which each attempt has its own
	for _, s := range events {
		e := s.result
		v.tally["events: "+string(e.Event.Kind)]++
		if e.Event.Kind == codec.Matched {
			for line := range strings.FieldsSeq(e.Result) {
				matches[line]++
			}
		}
		switch {
		case seen[e.JobID]:
			v.note(repeated, "the event %s of %+v", e.JobID, job)
		case s.transcript != job.owner+"."+job.conversation:
			v.note(misdelivered, "an event of %+v is in %s", job, s.transcript)
		case !job.watched:
			v.note(wrong, "%+v had the event %s", job, marshal.JSON.Encode(e))
		case promised && s.position > results[0].position:
			v.note(wrong, "an event of %+v came after its result", job)
		}
		seen[e.JobID] = true
	}
	for line, count := range matches {
		if count > 1 {
			v.note(repeated, "the event %s of %+v", line, job)
		}
		if !strings.HasPrefix(line, job.token+".") {
			v.note(wrong, "%+v had the event %q", job, line)
		}
	}
	if job.watched && promised && matches[job.label(lastAttempt(results[0].result))] == 0 {
		v.note(missing, "the event of %+v", job)
	}
}

// sample is the size of the sidecar and keeper that are never killed.
type sample struct{ Jobs, Goroutines, HeapKiB, SidecarFDs, SidecarKiB, KeeperFDs, KeeperKiB int }

func (c *chaos) sample() sample {
	var stats struct {
		Metadata  struct{ Session string }
		Endpoints []struct {
			Data struct {
				Goroutines int
				Heap       int `json:"heap_bytes"`
			}
		}
	}
	eventually(c.t, "the steady sidecar answers", func() bool {
		conn, err := c.operator()
		if err != nil {
			return false
		}
		defer conn.Close()
		answers, err := conn.SubscribeSync(nats.NewInbox())
		for err = cmp.Or(err, conn.PublishRequest("$SRV.STATS.jobcar", answers.Subject, nil)); err == nil && stats.Metadata.Session != c.steady.session; {
			var m *nats.Msg
			if m, err = answers.NextMsg(time.Second); err == nil {
				err = json.Unmarshal(m.Data, &stats)
			}
		}
		return err == nil
	})
	sidecar := c.steady.service("sidecar")
	keeper := c.steady.service("keeper")
	data := stats.Endpoints[0].Data
	return sample{
		int(c.accepted.Load()), data.Goroutines, data.Heap >> 10,
		descriptors(c.t, sidecar), residentBytes(c.t, sidecar) >> 10, descriptors(c.t, keeper), residentBytes(c.t, keeper) >> 10,
	}
}

// checkGrowth compares the end with the first fifth of the run. One goroutine or
// descriptor leaked for each job would be far over these margins. The heap is
// judged by its troughs: a collection that ran while the job archive was being
// written found 10 MiB more alive.
func (v verdict) checkGrowth() {
	first := v.samples[0]
	last := v.samples[len(v.samples)-1]
	some := min(len(v.samples), max(2, len(v.samples)/5))
	trough := func(of []sample) int {
		return slices.MinFunc(of, func(a, b sample) int { return a.HeapKiB - b.HeapKiB }).HeapKiB
	}
	first.HeapKiB = trough(v.samples[:some])
	last.HeapKiB = trough(v.samples[len(v.samples)-some:])
	for name, over := range map[string]bool{
		"goroutines":  last.Goroutines > first.Goroutines+30,
		"descriptors": last.SidecarFDs > first.SidecarFDs+10 || last.KeeperFDs > first.KeeperFDs+10,
		"memory":      last.HeapKiB > first.HeapKiB+8<<10 || last.KeeperKiB > 2*first.KeeperKiB+8<<10,
	} {
		if over {
			v.note(grew, "%s", name)
		}
	}
}
