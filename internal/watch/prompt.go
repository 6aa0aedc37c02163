package watch

import (
	"bytes"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/screen"
)

// maxPromptBytes is how much of the end of an unfinished line is kept.
const maxPromptBytes = 8 << 10

// prompt follows the unfinished last line of a job that takes input.
type prompt struct {
	line []byte
	// reported is the text that this line was last reported with. A program that only
	// redraws its prompt has not asked again.
	reported string
}

func (p *prompt) write(piece []byte) {
	piece = piece[max(0, len(piece)-maxPromptBytes):]
	if i := bytes.LastIndexByte(piece, '\n'); i >= 0 {
		p.line = p.line[:0]
		p.reported = ""
		piece = piece[i+1:]
	}
	if excess := len(p.line) + len(piece) - maxPromptBytes; excess > 0 {
		p.line = append(p.line[:0], p.line[excess:]...)
	}
	p.line = append(p.line, piece...)
}

// unreported returns the line as a person would see it, or "" if it is blank or has been reported.
func (p *prompt) unreported() string {
	text := screen.Tail(screen.Render(p.line), codec.MaxEventChars)
	if strings.TrimSpace(text) == "" || text == p.reported {
		return ""
	}
	return text
}
