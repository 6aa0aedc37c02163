package codec

// OpWatch sets or ends the watch on a job or daemon.
var OpWatch = Op[WatchParams, WatchReply]{"watch", "Be told when a job prints a matching line, or falls silent"}

// WatchParams replaces a job's watch. The new one covers output from now on.
type WatchParams struct {
	JobRef
	Pattern string `json:"pattern,omitempty" help:"a regular expression for the lines to be told of"`
	QuietMS int64  `json:"quiet_ms,omitempty" help:"be told when it has printed nothing for this many milliseconds"`
	Off     bool   `json:"off,omitempty" help:"end its watch"`
}

// Check refuses a request that asks for nothing, or for opposite things.
func (p *WatchParams) Check() error {
	watching := p.Pattern != "" || p.QuietMS != 0
	switch {
	case watching && p.Off:
		return InvalidArgument.Errorf("off goes with neither pattern nor quiet_ms")
	case !watching && !p.Off:
		return InvalidArgument.Errorf("one of pattern, quiet_ms and off is required")
	}
	return checkWatchPattern("pattern", p.Pattern)
}

// WatchReply is the watch that a job now has.
type WatchReply struct {
	JobID    string `json:"job_id"`
	Watching bool   `json:"watching"`
	Pattern  string `json:"pattern,omitempty"`
	QuietMS  int64  `json:"quiet_ms,omitempty"`
}

func checkWatchPattern(param, expression string) error {
	_, err := SearchPattern(param, expression)
	return err
}

// EventKind is what an Event tells of.
type EventKind string

// The kinds of event.
const (
	Matched     EventKind = "matched"      // lines matched the watch's pattern
	Quiet       EventKind = "quiet"        // there was no output for the watch's time
	InputWanted EventKind = "input_wanted" // a job that takes input has stopped at an unfinished line
)

// MaxEventChars is the longest that an event's text can be.
const MaxEventChars = 2000

// Event is news of a job or daemon from before its end.
type Event struct {
	ID    string    `json:"id"`
	JobID string    `json:"job_id"`
	Event EventKind `json:"event"`
	Text  string    `json:"text"`
	Label string    `json:"label,omitempty"` // the job's description
	// Offset is where in the job's output the last line of Text ends.
	Offset int64 `json:"offset,omitempty"`
}

// EventOrigin is the part of a Result that makes it an event. An event is stored and
// consumed as a Result whose JobID is the event's own id. See Batch.Items.
type EventOrigin struct {
	JobID string    `json:"job_id"`
	Kind  EventKind `json:"kind"`
	// Offset is as in Event.
	Offset int64 `json:"offset,omitempty"`
	// A matched event stands for Lines matching lines, and for Unsearched bytes that came
	// too fast to be searched. Its text has the first of those lines.
	Lines      int64 `json:"lines,omitempty"`
	Unsearched int64 `json:"unsearched,omitempty"`
	// These are the sums of the two over the job's earlier events. With them, merged
	// events can be counted although those in the middle have been dropped.
	LinesBefore      int64 `json:"lines_before,omitempty"`
	UnsearchedBefore int64 `json:"unsearched_before,omitempty"`
}
