// Package subjects builds and parses every NATS subject, stream name and header
// that jobcar uses. None is spelt anywhere else.
//
// Builders trust their arguments: a name from outside goes through CheckName
// first. Subjects under "jobcar." are the public protocol. Those under
// "_JOBCAR." are plumbing, kept apart so that an operator who watches
// "jobcar.>" neither sees each result twice nor hides a "no responders" answer.
package subjects

import (
	"fmt"
	"strconv"
	"strings"
)

// Any matches one token.
const Any = "*"

const (
	public   = "jobcar"
	plumbing = "_JOBCAR"
	inbox    = "_INBOX"
)

// Headers on stored messages.
const (
	EpochHeader  = "Jobcar-Epoch"
	ReasonHeader = "Jobcar-Reason"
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

// Result carries batches that runner has finished for one epoch of owner.
func Result(owner string, epoch uint64, runner string) string {
	return join(public, "result", owner, strconv.FormatUint(epoch, 10), runner)
}

// Results matches every batch of owner.
func Results(owner string) string { return join(public, "result", owner, ">") }

// DeadLetter holds the result of one job that could not be delivered.
func DeadLetter(owner, jobID string) string { return join(public, "dead", owner, jobID) }

// DeadLetters matches every dead letter of owner.
func DeadLetters(owner string) string { return DeadLetter(owner, ">") }

// Ledger holds the log of what owner was offered and has consumed.
func Ledger(owner string) string { return join(public, "ledger", owner) }

// Checkpoint holds the sum of owner's ledger so far.
func Checkpoint(owner string) string { return join(public, "checkpoint", owner) }

// Card holds what other sessions may know of a session.
func Card(session string) string { return join(public, "session", session) }

// Event announces that a job of owner now has the given status.
func Event(owner, jobID, status string) string { return join(public, "event", owner, jobID, status) }

// Feed is where JetStream repeats a stored message once it is safe on disk.
func Feed(stored string) string { return join(plumbing, "feed", stored) }

// Presence is answered by whichever sidecar serves session.
func Presence(session string) string { return join(plumbing, "presence", session) }

// Instance is answered by one run of a sidecar, from before it holds session.
func Instance(session, id string) string { return join(Presence(session), id) }

// Arrival announces that a sidecar has begun to serve session.
func Arrival(session string) string { return join(plumbing, "arrival", session) }

// Consumed tells runner which of its jobs owner has consumed.
func Consumed(runner, owner string) string { return join(plumbing, "consumed", runner, owner) }

// ConsumedBy returns the owner in a subject that Consumed built.
func ConsumedBy(subject string) string { return subject[strings.LastIndexByte(subject, '.')+1:] }

// ReplyPrefix starts every reply subject of session's own connections.
func ReplyPrefix(session string) string { return join(inbox, session) }

// IsReply reports whether subject is fit to answer on. NATS does not check a
// reply subject, so an answer could otherwise be aimed at a stream or a runner.
func IsReply(subject string) bool {
	// Replies that cross an account or a gateway are renamed by the server.
	first, _, _ := strings.Cut(subject, ".")
	return strings.HasPrefix(first, inbox) || first == "_R_" || first == "_GR_"
}
