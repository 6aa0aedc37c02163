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

// Pointer returns the URI of a job's JSON, or else of its text. It uses the job's agent
// id only in the job's own epoch, because in another that id may mean another job.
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

// Move returns r for delivery outside its own epoch. Its pointers then use the job id,
// and not the agent id. See Pointer.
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

// structuredLine returns the line about a job's structured output, if it has any.
func structuredLine(r codec.Result) []piece {
	s := r.Structured
	if s == nil {
		return nil
	}
	pieces := []piece{{text: "\nStructured output: schema " + inline(string(s.Status))}}
	if s.Error != nil {
		pieces = append(pieces, piece{text: ": "}, piece{text: inline(*s.Error), cuttable: true, oneLine: true})
	}
	if s.Kept {
		pieces = append(pieces, piece{text: "; full payload at " + Pointer(r) + ", fields via " + Pointer(r) + "?q=.field"})
	}
	if s.Preview != "" && s.Status != codec.Valid {
		preview := strings.ReplaceAll(escapeMarkers(screen.Render([]byte(s.Preview))), "```", "'''")
		pieces = append(pieces, piece{text: "; preview:\n```json\n"}, piece{text: preview, cuttable: true}, piece{text: "\n```"})
	}
	return pieces
}
