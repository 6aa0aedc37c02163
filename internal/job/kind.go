package job

// Kind says what a Record is a record of.
type Kind int

// The kinds. All travel to their owner as a codec.Result, except for a daemon,
// which has notices instead.
const (
	KindProcess  Kind = iota // a shell command, run by the keeper
	KindFunction             // a Go function, run in the sidecar's process
	KindLeased               // a task that a worker does, in a process of its own
	KindDaemon               // a command that the keeper watches and restarts
	KindMessage              // text from another session
	KindNotice               // an event in a daemon's life
	KindEvent                // what a watch or a prompt tells of a job or daemon
)

// Kind returns the record's kind.
func (r *Record) Kind() Kind {
	switch {
	case r.Sender != nil:
		return KindMessage
	case r.Notice != nil:
		return KindNotice
	case r.Event != nil:
		return KindEvent
	case r.Daemon != nil:
		return KindDaemon
	case r.Lease != nil:
		return KindLeased
	case r.Function:
		return KindFunction
	default:
		return KindProcess
	}
}

// IsJob reports whether the record is of something that runs, and so can be
// listed and stopped. Messages, notices and events are only delivered.
func (r *Record) IsJob() bool {
	kind := r.Kind()
	return kind != KindMessage && kind != KindNotice && kind != KindEvent
}

// IsDaemon reports whether the record is a daemon's.
func (r *Record) IsDaemon() bool { return r.Kind() == KindDaemon }
