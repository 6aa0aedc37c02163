package codec

import (
	"cmp"
	"math"
)

// InputParams writes to a job or daemon. What is given together takes effect in
// the order of the fields.
type InputParams struct {
	JobRef
	Rows int    `json:"rows,omitempty" help:"the height to give its terminal, with cols"`
	Cols int    `json:"cols,omitempty" help:"the width to give its terminal, with rows"`
	Text string `json:"text,omitempty" help:"text to write as it is; no newline is added"`
	// Data is for bytes that JSON text cannot hold.
	Data      []byte   `json:"data,omitempty"`
	Keys      []string `json:"keys,omitempty" help:"a key to press after the text, such as Enter, Tab, Escape, Up or Ctrl-C (repeatable)"`
	EOF       bool     `json:"eof,omitempty" help:"end its input"`
	Signal    string   `json:"signal,omitempty" help:"a signal for its process group, such as INT or SIGHUP"`
	RequestID string   `json:"request_id,omitempty" help:"a key that makes a repeat write nothing"`
}

// Check refuses a request that would do nothing.
func (p *InputParams) Check() error {
	switch {
	case (p.Rows == 0) != (p.Cols == 0) || max(p.Rows, p.Cols) > math.MaxUint16:
		return InvalidArgument.Errorf("rows and cols go together, and each is 1 to %d", math.MaxUint16)
	case cmp.Or(p.Text, p.Signal) == "" && len(p.Data)+len(p.Keys)+p.Rows == 0 && !p.EOF:
		return InvalidArgument.Errorf("one of text, keys, signal, eof, and rows with cols is required")
	}
	return checkKey("request_id", p.RequestID)
}

// InputReply confirms that input is on its way, behind any that came before.
type InputReply struct {
	JobID string `json:"job_id"`
	Bytes int    `json:"bytes"`
	// Offset is the size of the output just before the input, and so where an
	// answer to it begins.
	Offset int64 `json:"offset"`
}
