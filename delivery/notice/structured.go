package notice

import (
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/screen"
)

// Schemes of the pointers that `read` follows.
const (
	Scheme        = "agent://"
	HistoryScheme = "history://"
	ImageScheme   = "image://"
)

// TextSuffix after an id asks for the text of a job that has JSON too.
const TextSuffix = ".md"

// Pointer returns the pointer to a job's JSON, or else to its text. Its id is
// the agent id only while that means this job, which is in the job's own epoch.
func Pointer(r codec.Result) string {
	if r.AgentID != nil && !r.Moved {
		return Scheme + inline(*r.AgentID)
	}
	return Scheme + inline(r.JobID)
}

// TextPointer returns the pointer to a job's whole text.
func TextPointer(r codec.Result) string {
	if r.Structured != nil && r.Structured.Kept {
		return Pointer(r) + TextSuffix
	}
	return Pointer(r)
}

// Move returns r as it reads outside its own epoch, where its agent id may
// mean another job, or none.
func Move(r codec.Result) codec.Result {
	named := TextPointer(r)
	r.Moved = r.AgentID != nil
	if text, points := strings.CutSuffix(r.Result, ": "+named); points {
		r.Result = text + ": " + TextPointer(r)
	}
	return r
}

// InEpoch returns r for delivery in the given epoch.
func InEpoch(r codec.Result, epoch uint64) codec.Result {
	if r.Epoch != epoch {
		r = Move(r)
	}
	r.Epoch = epoch
	return r
}

// verdictLine is the line about structured output, in the parts that may be cut
// and those that may not.
func verdictLine(r codec.Result) []piece {
	s := r.Structured
	if s == nil {
		return nil
	}
	pieces := []piece{{text: "\nStructured output: schema " + inline(string(s.Status))}}
	if s.Error != nil {
		pieces = append(pieces, piece{text: ": "}, piece{text: inline(*s.Error), elastic: true, oneLine: true})
	}
	if s.Kept {
		pieces = append(pieces, piece{text: "; full payload at " + Pointer(r) + ", fields via " + Pointer(r) + "?q=.field"})
	}
	if s.Preview != "" && s.Status != codec.Valid {
		preview := strings.ReplaceAll(defuse(screen.Render([]byte(s.Preview))), "```", "'''")
		pieces = append(pieces, piece{text: "; preview:\n```json\n"}, piece{text: preview, elastic: true}, piece{text: "\n```"})
	}
	return pieces
}
