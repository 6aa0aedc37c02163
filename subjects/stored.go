package subjects

import (
	"strconv"
	"strings"
)

// A stored subject that ends in a key holds one message, and the key is random.
// NATS lets anyone aim the server's own replies at any subject, so only a
// subject that cannot be guessed is safe from being written over. Its owner can
// read the key, and removes the message by doing just that.

// Result holds a batch that runner has finished for one epoch of owner.
func Result(owner string, epoch uint64, runner, key string) string {
	return result(owner, strconv.FormatUint(epoch, 10), runner, key)
}

func result(owner, epoch, runner, key string) string {
	return join(public, "result", Name(owner), epoch, runner, Host(owner), key)
}

// Results matches every batch of owner.
func Results(owner string) string { return result(owner, Any, Any, Any) }

// DeadLetter holds writer's copy of a result that could not be delivered.
func DeadLetter(owner, jobID, writer, key string) string {
	return join(public, "dead", Name(owner), jobID, writer, Host(owner), key)
}

// DeadLetters matches every dead letter of owner.
func DeadLetters(owner string) string { return DeadLetter(owner, Any, Any, Any) }

// Origin is what the server vouches for of a result or a dead letter.
type Origin struct{ Owner, Writer, Key string }

// OriginOf takes apart a subject that Result or DeadLetter built.
func OriginOf(subject string) Origin {
	return Origin{Owner: Address(token(subject, 2), token(subject, 5)), Writer: token(subject, 4), Key: token(subject, 6)}
}

// Ledger holds the log of what owner was offered and has consumed.
func Ledger(owner string) string { return join(public, "ledger", Name(owner), Host(owner)) }

// Checkpoint holds the sum of owner's ledger so far.
func Checkpoint(owner, key string) string {
	return join(public, "checkpoint", Name(owner), Host(owner), key)
}

// SessionInfo holds what other sessions may know of a session.
func SessionInfo(session string) string { return join(public, "session", Name(session), Host(session)) }

// SessionOf returns the address in a subject that Ledger or Card built.
func SessionOf(subject string) string { return Address(token(subject, 2), token(subject, 3)) }

// Pool holds the jobs that caller has queued for a pool.
func Pool(pool, caller string) string { return join(public, "pool", pool, caller) }

// Queued holds one job that caller's sidecar has queued for a pool, on a fleet.
// There no session may delete from Pool, and this one can be written over.
func Queued(pool, caller, key string) string { return join(public, "queued", pool, caller, key) }

// CallerOf returns the caller in a subject that Pool or Queued built.
func CallerOf(subject string) string { return token(subject, 3) }

// Claim holds taker's word that a job which caller queued is no longer for others.
func Claim(pool, caller, jobID, taker string) string {
	return join(public, "claim", pool, caller, jobID, taker)
}

// Last returns a subject's last token, such as the taker of Claim.
func Last(subject string) string { return subject[strings.LastIndexByte(subject, '.')+1:] }

// pieceMark is in no name and no key.
const pieceMark = "~"

// Piece holds a part of the body that is too large for the message on head. Key
// tells the pieces of one body from those of the next on that subject.
func Piece(head, key string, number int) string {
	return head + pieceMark + key + pieceMark + strconv.Itoa(number)
}

// IsPiece reports whether Piece built the subject.
func IsPiece(subject string) bool { return strings.Contains(Last(subject), pieceMark) }

// Feed is where JetStream repeats a stored message once it is safe on disk.
func Feed(stored string) string { return join(plumbing, "feed", stored) }

// FromFeed is the reverse of Feed.
func FromFeed(subject string) (stored string, ok bool) { return strings.CutPrefix(subject, Feed("")) }
