// Package subjects builds and parses every NATS subject, stream name and header
// that jobcar uses. No other package spells one out.
//
// The builders do not check their arguments, so pass a name from outside to CheckName
// first. An owner is an address (see Address), or Any.
//
// Subjects under "jobcar." are the public protocol. Those under "_JOBCAR." are
// internal. They are kept apart so that a subscriber to "jobcar.>" does not see each
// result twice, and does not suppress the "no responders" answer to a ping.
package subjects

import (
	"fmt"
	"strings"
)

// Any matches one token.
const Any = "*"

const (
	public   = "jobcar"
	internal = "_JOBCAR"
	inbox    = "_INBOX"
)

// Headers on stored messages.
const (
	EpochHeader  = "Jobcar-Epoch"
	ReasonHeader = "Jobcar-Reason"
	// PiecesHeader marks a body that is in several messages. It is also on the
	// pieces of a reply, and on a request whose caller can join them.
	PiecesHeader = "Jobcar-Pieces"
	// JobsHeader lists the jobs that share a message in a pool's queue, with spaces between their ids.
	JobsHeader = "Jobcar-Jobs"
)

// Headers on requests.
const (
	// ForHeader makes a request on behalf of a job that the caller runs. It holds the job's id.
	ForHeader = "Jobcar-For"
	// ResendHeader says that the caller uses a new reply subject for each call, so a
	// second request with the same one is a retry.
	ResendHeader = "Jobcar-Resend"
	// TraceHeader is W3C trace context. It is also on results.
	TraceHeader = "traceparent"
)

// Service is the name under which sidecars answer `nats micro`.
const Service = "jobcar"

func join(tokens ...string) string { return strings.Join(tokens, ".") }

// Request addresses op to the sidecar of runner, on behalf of caller.
func Request(runner, caller, op string) string { return join(public, "req", runner, caller, op) }

// ParseRequest returns the caller and operation of a request subject.
func ParseRequest(subject string) (caller, op string, err error) {
	tokens := strings.Split(subject, ".")
	if len(tokens) != 5 || tokens[0] != public || tokens[1] != "req" || tokens[4] == "" {
		return "", "", fmt.Errorf("%q is not %s", subject, Request("RUNNER", "CALLER", "OP"))
	}
	if caller = tokens[3]; caller != Operator {
		if err := CheckName(caller); err != nil {
			return "", "", err
		}
	}
	return caller, tokens[4], nil
}

// RunnerOf returns the session that a request subject addresses.
func RunnerOf(request string) string { return token(request, 2) }

func token(subject string, i int) string {
	if tokens := strings.Split(subject, "."); i < len(tokens) {
		return tokens[i]
	}
	return ""
}

// Event announces that a job of owner, on runner, now has the given status.
func Event(owner, jobID, status, runner string) string {
	return join(public, "event", Name(owner), jobID, status, runner)
}

// Events matches every event of owner's jobs.
func Events(owner string) string { return Event(owner, Any, Any, Any) }

// Presence is answered by whichever sidecar serves session.
func Presence(session string) string { return Instance(session, "_") }

// Instance is answered by one run of a sidecar, starting just before it takes session.
func Instance(session, id string) string {
	return join(internal, "presence", Name(session), Host(session), id)
}

// Arrival announces that a sidecar has begun to serve session.
func Arrival(session string) string { return join(internal, "arrival", Name(session), Host(session)) }

// Consumed tells runner which of its jobs owner has consumed.
func Consumed(runner, owner string) string {
	return join(internal, "consumed", runner, Name(owner), Host(owner))
}

// ConsumedBy returns the owner in a subject that Consumed built.
func ConsumedBy(subject string) string { return Address(token(subject, 3), token(subject, 4)) }

// JobUpdate tells the sidecar of host that one of its jobs on runner has changed.
func JobUpdate(host, runner string) string { return join(internal, "news", host, runner) }

// JobUpdateFrom returns the runner in a subject that JobUpdate built.
func JobUpdateFrom(subject string) string { return token(subject, 3) }

// ReplyPrefix is the inbox prefix of session's connections. On a fleet, a session may
// subscribe only to replies under it.
func ReplyPrefix(session string) string { return join(inbox, session) }

// IsReply reports whether subject is safe to reply on. NATS does not check a reply
// subject, so a request could otherwise have the reply stored in a stream, or sent to a
// runner as a request.
func IsReply(subject string) bool {
	// Replies that cross an account or a gateway are renamed by the server.
	first, _, _ := strings.Cut(subject, ".")
	return strings.HasPrefix(first, inbox) || first == "_R_" || first == "_GR_"
}
