package subjects

import (
	"strconv"
	"strings"
)

// A stored subject that ends in a key holds one message, and the key is random.
// Any client can direct one of the server's replies to any subject, which would
// replace the message there. So only a subject that cannot be guessed is safe. The
// owner can read the key, and removes the message by overwriting it.

// Result is the subject of a message with results from runner, for one epoch of owner.
func Result(owner string, epoch uint64, runner, key string) string {
	return result(owner, strconv.FormatUint(epoch, 10), runner, key)
}

func result(owner, epoch, runner, key string) string {
	return join(public, "result", Name(owner), epoch, runner, Host(owner), key)
}

// Results matches every Result subject of owner.
func Results(owner string) string { return result(owner, Any, Any, Any) }

// DeadLetter is the subject of writer's copy of a result that could not be delivered.
func DeadLetter(owner, jobID, writer, key string) string {
	return join(public, "dead", Name(owner), jobID, writer, Host(owner), key)
}

// DeadLetters matches every dead letter of owner.
func DeadLetters(owner string) string { return DeadLetter(owner, Any, Any, Any) }

// Origin is what the subject of a result or a dead letter says. On a fleet, the server's
// permissions make sure that Writer, or the owner's own sidecar, published it.
type Origin struct{ Owner, Writer, Key string }

// OriginOf parses a subject that Result or DeadLetter built.
func OriginOf(subject string) Origin {
	return Origin{Owner: Address(token(subject, 2), token(subject, 5)), Writer: token(subject, 4), Key: token(subject, 6)}
}

// Ledger is the subject of the log of what owner was offered and has consumed.
func Ledger(owner string) string { return join(public, "ledger", Name(owner), Host(owner)) }

// Checkpoint is the subject of the saved state of owner's ledger.
func Checkpoint(owner, key string) string {
	return join(public, "checkpoint", Name(owner), Host(owner), key)
}

// SessionInfo is the subject of the part of a session's state that others may read.
func SessionInfo(session string) string { return join(public, "session", Name(session), Host(session)) }

// SessionInfoCopy is the subject of the copies of a session's info. They are stored with the claims.
func SessionInfoCopy(session string) string {
	return Claim(pieceMark+"session", Name(session), noJob, Host(session))
}

// SessionOf returns the address in a subject that Ledger or SessionInfo built.
func SessionOf(subject string) string { return Address(token(subject, 2), token(subject, 3)) }

// Pool is the subject of the jobs that caller queues for a pool.
func Pool(pool, caller string) string { return join(public, "pool", pool, caller) }

// Queued is the subject of one job that caller's sidecar queues for a pool, on a fleet.
// There no session may delete a message from Pool, but it can overwrite this one.
func Queued(pool, caller, key string) string { return join(public, "queued", pool, caller, key) }

// WorkerQueue returns what stands for a pool's name, in Pool and Queued and as the name of
// the consumer, for the jobs that go to its workers. Its commands are queued apart from those.
func WorkerQueue(pool string) string { return pool + pieceMark + "work" }

// Peeker is the name of the consumer with which a session reads a queue without taking from it.
// Permission for any name would let a runner change the consumers of other pools.
func Peeker(session string) string { return pieceMark + session }

// StartedEarly is the subject of runner's note that it has started the job in a queue's
// message before the queue delivered that. It is stored with the claims.
func StartedEarly(pool, caller, messageID, runner string) string {
	return Claim(pool+pieceMark+"early", caller, messageID, runner)
}

// CallerOf returns the caller in a subject that Pool or Queued built.
func CallerOf(subject string) string { return token(subject, 3) }

// Claim is the subject of taker's claim on a job that caller queued for a pool.
func Claim(pool, caller, jobID, taker string) string {
	return join(public, "claim", pool, caller, jobID, taker)
}

// Last returns a subject's last token, such as the taker of Claim.
func Last(subject string) string { return subject[strings.LastIndexByte(subject, '.')+1:] }

// pieceMark cannot occur in a name or a key.
const pieceMark = "~"

// Piece is the subject of one part of a body that is too large for a message on head.
// The key tells the pieces of one body from those of its replacement.
func Piece(head, key string, number int) string {
	return head + pieceMark + key + pieceMark + strconv.Itoa(number)
}

// IsPiece reports whether Piece built the subject.
func IsPiece(subject string) bool { return strings.Contains(Last(subject), pieceMark) }

// Feed is where JetStream republishes a message once it has stored it.
func Feed(stored string) string { return join(internal, "feed", stored) }

// FromFeed is the reverse of Feed.
func FromFeed(subject string) (stored string, ok bool) { return strings.CutPrefix(subject, Feed("")) }

// ClaimedID returns the id in a subject that Claim or StartedEarly built.
func ClaimedID(subject string) string { return token(subject, 4) }
