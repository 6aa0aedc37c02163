package driver

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"sync"

	acp "github.com/coder/acp-go-sdk"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/mask"
	"github.com/jobcar/jobcar/internal/screen"
)

// The kinds of text that arrive in pieces.
const (
	messageText = "message"
	thoughtText = "thought"
	stderrText  = "stderr"
)

// recorder writes down a conversation as it happens: a line of progress for each step, and
// all of it as a Markdown transcript. It also keeps the agent's latest message, which is the
// final answer if the turn ends there. It is safe for concurrent use.
type recorder struct {
	progress, transcript io.Writer
	maxTranscript        int64
	fail                 func(error)

	mu         sync.Mutex
	written    int64  // to the transcript
	broken     error  // why the transcript is no longer written
	openLine   string // the kind of text on the unfinished line of progress, if any
	openBlock  string // the kind of text that the transcript ends in, if more may follow
	answer     strings.Builder
	answerID   acp.MessageId
	stderrTail string
	masks      map[string]*mask.Stream // by kind of text
}

func newRecorder(progress, transcript io.Writer, maxTranscript int64, fail func(error)) *recorder {
	masks := map[string]*mask.Stream{messageText: mask.NewStream(secrets()), stderrText: mask.NewStream(secrets())}
	return &recorder{progress: progress, transcript: transcript, maxTranscript: maxTranscript, fail: fail, masks: masks}
}

// prompt records the beginning of a turn.
func (r *recorder) prompt(text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answer.Reset()
	r.line("turn began") // without the prompt, which a watch would match
	r.block("## user\n\n" + text + "\n\n## assistant")
}

// endTurn returns the turn's final answer, or why it has not been recorded whole.
func (r *recorder) endTurn(reason string) (string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.line("turn ended: " + reason)
	return r.answer.String(), r.broken
}

// message records a piece of a message. A message ends where anything else comes between
// its pieces, unless the agent says by their id that they belong together.
func (r *recorder) message(id *acp.MessageId, text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	sameID := codec.OrZero(id) == r.answerID
	continues := sameID && (r.openBlock == messageText || (r.openBlock == thoughtText && id != nil))
	if r.broken != nil || (!continues && strings.TrimSpace(text) == "") {
		return
	}
	if !continues {
		r.answer.Reset()
		r.answerID = codec.OrZero(id)
		r.endStreams()
	}
	if !continues || r.openBlock != messageText {
		r.block("")
		r.openBlock = messageText
	}
	r.write(text)
	r.stream(messageText, text)
	r.answer.WriteString(text)
}

func (r *recorder) thought(text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.openBlock != thoughtText {
		r.line("thinking")
		r.block("(thinking) ")
		r.openBlock = thoughtText
	}
	r.write(text)
}

// toolCall records what has changed about a call.
func (r *recorder) toolCall(before, after toolCall) {
	r.mu.Lock()
	defer r.mu.Unlock()
	renamed := before.label() != after.label()
	if renamed {
		r.line("tool " + after.label())
	}
	if renamed || !bytes.Equal(before.input, after.input) {
		r.block(fmt.Sprintf("→ %s %s", after.label(), after.input))
	}
	if after.ended() {
		r.line(fmt.Sprintf("tool %s (%s)", after.label(), after.status))
		r.block(fmt.Sprintf("← %s (%s)\n%s", after.label(), after.status, after.outcome()))
	}
}

func (r *recorder) plan(entries []acp.PlanEntry) {
	var steps []string
	for _, entry := range entries {
		steps = append(steps, fmt.Sprintf("%s (%s)", entry.Content, entry.Status))
	}
	r.note("plan: " + strings.Join(steps, "; "))
}

// note records a step in both the progress and the transcript.
func (r *recorder) note(text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.line(text)
	r.block("[" + screen.Line(masked(text)) + "]")
}

// step records a step in the progress alone.
func (r *recorder) step(text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.line(text)
}

// endLine finishes the last line of progress.
func (r *recorder) endLine() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.endStreams()
}

// stderr returns the writer for the agent's stderr, which is part of the progress.
func (r *recorder) stderr(limit int64) io.Writer { return &stderrWriter{recorder: r, limit: limit} }

type stderrWriter struct {
	*recorder
	limit, total int64
}

func (w *stderrWriter) Write(data []byte) (int, error) {
	const tailBytes = 16 << 10 // far more than lastWords shows, so that no secret in that part is cut
	w.mu.Lock()
	defer w.mu.Unlock()
	w.total += int64(len(data))
	if w.total > w.limit {
		w.fail(errFlood(w.limit, "max_agent_output"))
		return len(data), nil
	}
	w.stream(stderrText, string(data))
	w.stderrTail = screen.TailBytes(w.stderrTail+string(data), tailBytes)
	return len(data), nil
}

// lastWords returns the end of the agent's stderr, as the last part of a sentence.
func (r *recorder) lastWords() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	const maxChars = 400
	if words := screen.Tail(screen.Line(masked(r.stderrTail)), maxChars); words != "" {
		return ", and its stderr ends: " + words
	}
	return ""
}

// The methods below need the lock. A failed write of progress is not worth ending the job for.

func (r *recorder) line(text string) {
	r.endStreams()
	_, _ = fmt.Fprintln(r.progress, screen.Line(masked(text)))
}

func (r *recorder) closeLine() {
	if r.openLine != "" {
		_, _ = fmt.Fprintln(r.progress)
	}
	r.openLine = ""
}

// stream adds text to the progress as it comes. Each kind is masked by itself, since the
// other may come between the pieces of a secret.
func (r *recorder) stream(kind, text string) {
	r.show(kind, string(r.masks[kind].Next([]byte(text))))
}

// endStreams shows what masking has held back, and finishes the line.
func (r *recorder) endStreams() {
	for kind, stream := range r.masks {
		r.show(kind, string(stream.Flush()))
	}
	r.closeLine()
}

// show writes text to the progress, with its kind at the start of each line.
func (r *recorder) show(kind, text string) {
	if text == "" {
		return
	}
	if r.openLine != kind {
		r.closeLine()
	}
	var out strings.Builder
	for line := range strings.Lines(text) {
		if r.openLine == "" {
			out.WriteString(kind + ": ")
		}
		out.WriteString(line)
		r.openLine = kind
		if strings.HasSuffix(line, "\n") {
			r.openLine = ""
		}
	}
	_, _ = io.WriteString(r.progress, out.String())
}

// block begins a paragraph of the transcript.
func (r *recorder) block(text string) {
	if r.written > 0 {
		text = "\n\n" + text
	}
	r.openBlock = ""
	r.write(text)
}

func (r *recorder) write(text string) {
	if r.broken != nil {
		return
	}
	r.written += int64(len(text))
	if r.written > r.maxTranscript {
		r.broken = errFlood(r.maxTranscript, "max_transcript")
	} else if _, err := io.WriteString(r.transcript, text); err != nil {
		r.broken = fmt.Errorf("was ended, because its transcript cannot be written: %w", err)
	}
	if r.broken != nil {
		r.fail(r.broken)
	}
}
