package subjects

import (
	"slices"
	"strings"
)

// Permissions lists the subjects that a NATS user may use. All else is refused.
type Permissions struct{ Publish, Subscribe []string }

// PermissionsOf returns what a session's sidecar needs, with the right to queue jobs
// for the pools in submit, and to run the jobs of the pools in serve.
//
// Three permissions are left out on purpose. With direct get or allow_responses, a
// session could put bytes of its choice on any subject, by naming that as a reply
// subject. With stream info, it could list subjects, whose keys must stay secret.
func PermissionsOf(session string, submit, serve []string) Permissions {
	served := Address(Any, session) // matches the session itself, and the sessions of its jobs
	p := Permissions{
		Publish: []string{
			Request(Any, session, Any), join(inbox, ">"), WhoAmI, AccountInfo, ListStreams,
			// As a runner, for any owner.
			result(Any, Any, session, Any), DeadLetter(Any, Any, session, Any), Event(Any, Any, Any, session), JobUpdate(Any, session),
			// As an owner, which removes a message by overwriting it.
			Results(served), DeadLetters(served), Ledger(served), Checkpoint(served, Any), SessionInfo(served),
			Instance(Any, Any), Arrival(served), Consumed(Any, served),
			ResultStream.Reader(Any, Results(served)), DeadStream.Reader(Any, DeadLetters(served)),
			LedgerStream.Reader(Any, Ledger(served)), CheckpointStream.Reader(Any, Checkpoint(served, Any)),
			SessionStream.Reader(Any, SessionInfo(Any)), SessionStream.Get(), ClaimStream.Get(), "$JS.FC.>",
			SessionInfoCopy(served), ClaimStream.Reader(Any, SessionInfoCopy(Any)),
			// Large bodies: all of its own, and as a runner the outputs and inputs of any owner's jobs.
			Places(served).Pieces(Any), BodyStream.Reader(Any, Places(served).Pieces(Any)),
			Outputs(Any, session, Any).Pieces(Any), BodyStream.Reader(Any, RunnerInputs(Any, session).Pieces(Any)),
		},
		Subscribe: []string{
			Request(session, Any, Any), Request(Any, session, "start"), join(ReplyPrefix(session), ">"), "$SRV.>",
			Feed(Results(served)), Feed(DeadLetters(served)), Feed(SessionInfo(served)),
			Instance(served, Any), Arrival(Any), Consumed(session, Any), JobUpdate(session, Any),
			// For `jobcar top` and other observers.
			join(public, "result", session, ">"), join(public, "dead", session, ">"), join(public, "event", session, ">"), Ledger(served),
		},
	}
	// Creating a stream that exists changes nothing, and fails if it is configured otherwise.
	for _, stream := range Streams() {
		p.Publish = append(p.Publish, stream.Create())
	}
	for _, pool := range submit {
		p.Publish = append(p.Publish, Claim(pool, session, Any, session), RunnerStatus(pool, Any))
		for _, queue := range []string{pool, WorkerQueue(pool)} {
			p.Publish = append(p.Publish, Pool(queue, session), Queued(queue, session, Any))
		}
	}
	for _, pool := range serve {
		p.Publish = append(p.Publish, Claim(pool, Any, Any, session), BodyStream.Reader(Any, PoolInputs(Any, pool).Pieces(Any)))
		p.Publish = append(p.Publish, StartedEarly(pool, Any, Any, session))
		p.Publish = append(p.Publish, WatchSubjects(session, pool)...)
		p.Subscribe = append(p.Subscribe, RunnerStatus(pool, session), QueueCount(pool))
		for _, queue := range []string{pool, WorkerQueue(pool)} {
			p.Publish = append(p.Publish, workQueueSubjects(PoolStream, session, queue, Pool(queue, Any))...)
			p.Publish = append(p.Publish, workQueueSubjects(QueuedStream, session, queue, Queued(queue, Any, Any))...)
		}
	}
	return p
}

// workQueueSubjects returns what a runner publishes on to take a pool's jobs from a stream.
func workQueueSubjects(stream Stream, runner, queue, filter string) []string {
	return []string{
		stream.Reader(queue, filter), stream.api("CONSUMER.MSG.NEXT", queue), stream.Reader(Peeker(runner), filter),
		// An acknowledgement's subject may start with a domain and an account.
		join("$JS.ACK", string(stream), queue, ">"), join("$JS.ACK", Any, Any, string(stream), queue, ">"),
	}
}

// Covers reports whether one of the patterns matches subject, as a permission would.
func Covers(patterns []string, subject string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return matches(pattern, subject) })
}

func matches(pattern, subject string) bool {
	for {
		want, restOfPattern, patternGoesOn := strings.Cut(pattern, ".")
		token, restOfSubject, subjectGoesOn := strings.Cut(subject, ".")
		switch {
		case want == ">" && !patternGoesOn:
			return true
		case want != Any && want != token:
			return false
		case !patternGoesOn || !subjectGoesOn:
			return patternGoesOn == subjectGoesOn
		}
		pattern, subject = restOfPattern, restOfSubject
	}
}
