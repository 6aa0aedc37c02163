// Package shown remembers how much of a job's output a model has been shown, so that a
// wait neither matches nor repeats it.
//
// The position is a file beside the job's output, because some harnesses start an MCP
// server for each call, and their hooks are other processes again. It is not synced:
// losing it only shows a model some output a second time.
package shown

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/service"
)

const (
	formatVersion = 1
	// maxExcerpts is how many excerpts are kept. An older one counts as a look at everything before its end.
	maxExcerpts = 8
)

// Position is what a model has seen of one job's output.
type Position struct {
	// Offset is the end of what it last read in order. What follows is new.
	Offset int64 `json:"offset"`
	// Excerpts are lines past Offset that it was shown by themselves.
	Excerpts []Excerpt `json:"excerpts,omitempty"`
}

// Excerpt is some lines of a job's output, as a search or an event shows them.
type Excerpt struct {
	Text string `json:"text"`
	// End is an offset that none of the lines is past.
	End int64 `json:"end"`
}

// Look is what one reply or notice shows of a job's output.
type Look struct {
	JobID string
	// Offset is the end of what it shows in order.
	Offset  int64
	Excerpt Excerpt
}

// LooksOf returns what events show.
func LooksOf(events []codec.Event) (looks []Look) {
	for _, event := range events {
		if event.Event != codec.Quiet {
			looks = append(looks, Look{JobID: event.JobID, Excerpt: Excerpt{Text: event.Text, End: event.Offset}})
		}
	}
	return looks
}

// Advance records that the model has read up to offset.
func (p *Position) Advance(offset int64) {
	p.Offset = max(p.Offset, offset)
	p.Excerpts = slices.DeleteFunc(p.Excerpts, func(e Excerpt) bool { return e.End <= p.Offset })
}

// Add records that the model was shown an excerpt.
func (p *Position) Add(e Excerpt) {
	if e.End <= p.Offset || e.Text == "" || slices.Contains(p.Excerpts, e) {
		return
	}
	p.Excerpts = append(p.Excerpts, e)
	if len(p.Excerpts) > maxExcerpts {
		p.Advance(p.Excerpts[0].End)
	}
}

// SearchFrom returns the offset from which pattern can match no line that was shown.
func (p *Position) SearchFrom(pattern *regexp.Regexp) int64 {
	offset := p.Offset
	for _, e := range p.Excerpts {
		if slices.ContainsFunc(strings.Split(strings.TrimSuffix(e.Text, "\n"), "\n"), pattern.MatchString) {
			offset = max(offset, e.End)
		}
	}
	return offset
}

// Reader is one conversation's positions in the jobs of its session.
type Reader struct {
	dir          home.Session
	conversation string
}

// NewReader returns the positions of a conversation, which may be "" for a client that names none.
func NewReader(h home.Home, session, conversation string) Reader {
	if ids.IsJob(session) { // a job's session is served by its runner
		session = cmp.Or(os.Getenv(home.RunnerVariable), session)
	}
	return Reader{dir: h.Session(session), conversation: conversation}
}

// record is the content of a job's file.
type record struct {
	Version      int    `json:"version"`
	Conversation string `json:"conversation"`
	Position
}

// Position returns what the conversation has seen of a job.
func (r Reader) Position(jobID string) (Position, error) {
	if !ids.IsJob(jobID) {
		return Position{}, nil
	}
	path := r.dir.Job(jobID).Shown()
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Position{}, nil
	} else if err != nil {
		return Position{}, err
	}
	var stored record
	isReadable := json.Unmarshal(text, &stored) == nil
	if !isReadable || stored.Conversation != r.conversation {
		return Position{}, nil // a power cut emptied it, or the job was another conversation's
	}
	return stored.Position, marshal.CheckVersion(path, stored.Version, formatVersion)
}

// Record notes looks, and returns the positions from before them, by job id. It skips a
// look that cannot be stored: the model may then see that output again, which is better
// than holding back what shows it.
func (r Reader) Record(ctx context.Context, looks []Look) (before map[string]Position) {
	before = map[string]Position{}
	for _, look := range looks {
		replaced, err := r.update(ctx, look.JobID, func(p *Position) {
			p.Advance(look.Offset)
			p.Add(look.Excerpt)
		})
		if _, known := before[look.JobID]; err == nil && !known {
			before[look.JobID] = replaced
		}
	}
	return before
}

// Restore undoes Record, for looks that did not reach the model after all.
func (r Reader) Restore(ctx context.Context, before map[string]Position) (err error) {
	for id, position := range before {
		_, failure := r.update(ctx, id, func(p *Position) { *p = position })
		err = errors.Join(err, failure)
	}
	return err
}

// update changes the position in a job, and returns the one that it replaced.
func (r Reader) update(ctx context.Context, jobID string, change func(*Position)) (before Position, err error) {
	if !ids.IsJob(jobID) {
		return before, nil
	}
	lock, err := service.Lock(ctx, r.dir.File("shown.lock"))
	if err != nil {
		return before, err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	if before, err = r.Position(jobID); err != nil {
		return before, err
	}
	after := Position{Offset: before.Offset, Excerpts: slices.Clone(before.Excerpts)}
	change(&after)
	temporary := r.dir.File("shown.tmp")
	if err := os.WriteFile(temporary, marshal.JSON.Encode(record{formatVersion, r.conversation, after}), 0o600); err != nil {
		return before, err
	}
	return before, os.Rename(temporary, r.dir.Job(jobID).Shown())
}
