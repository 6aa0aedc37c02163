package subjects

import (
	"strconv"
	"strings"
)

// Place is where some large bodies are stored. It decides who may write and read them.
// A piece of a body has the subject
//
//	jobcar.body.OWNER.HOST.KIND.PEER.JOB.KEY.NUMBER
//
// and a Place is all of that before the key. The owner may write, read and remove
// in all of its places. As with results, the key is random, and a piece is removed by
// overwriting it.
type Place string

// noJob is the JOB of inputs, which several jobs may share.
const noJob = "_"

func place(owner, kind, peer, jobID string) Place {
	return Place(join(public, "body", Name(owner), Host(owner), kind, peer, jobID))
}

// Outputs is the place of what a job of owner has left. Only runner may also write there.
func Outputs(owner, runner, jobID string) Place { return place(owner, "out", runner, jobID) }

// RunnerInputs is the place of the inputs of owner's jobs on runner, which may read them.
func RunnerInputs(owner, runner string) Place { return place(owner, "on", runner, noJob) }

// PoolInputs is the place of the inputs of owner's jobs in a pool, whose runners may read them.
func PoolInputs(owner, pool string) Place { return place(owner, "pool", pool, noJob) }

// Places matches every place of owner.
func Places(owner string) Place { return place(owner, Any, Any, Any) }

// Piece is the subject of one piece of a body. They are numbered from 0.
func (p Place) Piece(key string, number int) string {
	return join(string(p), key, strconv.Itoa(number))
}

// Spare is the subject of the message with which a body's writer keeps some room free.
func (p Place) Spare(key string) string { return join(string(p), key, "spare") }

// Pieces matches every piece of a body, or of every body if key is Any.
func (p Place) Pieces(key string) string { return join(string(p), key, Any) }

// Owner returns the address of the session that the place belongs to.
func (p Place) Owner() string { return Address(token(string(p), 2), token(string(p), 3)) }

// JobID returns the job whose outputs are in the place, or "" for a place of inputs.
func (p Place) JobID() string {
	if id := Last(string(p)); id != noJob {
		return id
	}
	return ""
}

// BodyOf returns the place and the key in a subject that Place.Piece built.
func BodyOf(piece string) (p Place, key string) {
	tokens := strings.Split(piece, ".")
	const keyAt = 7
	if len(tokens) <= keyAt {
		return "", ""
	}
	return Place(join(tokens[:keyAt]...)), tokens[keyAt]
}

// ChecksumHeader has the CRC-32C of a body's piece, as eight hexadecimal digits.
const ChecksumHeader = "Jobcar-Crc32c"
