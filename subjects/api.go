package subjects

import "strings"

// APIPrefix begins the subjects of the JetStream that a client's own server belongs to.
// Every builder in this package uses it. See WithAPIPrefix for any other JetStream.
const APIPrefix = "$JS.API"

const (
	// AccountInfo is the API subject that returns the account's limits.
	AccountInfo = APIPrefix + ".INFO"
	// ListStreams is the API subject that returns the configuration and size of streams.
	// Unlike a stream's info, it cannot list the subjects that are stored.
	ListStreams = APIPrefix + ".STREAM.LIST"
	// AllPublic matches every subject that a stream stores.
	AllPublic = public + ".>"
)

// DomainPrefix returns the API prefix of a JetStream domain.
func DomainPrefix(domain string) string { return join("$JS", domain, "API") }

// WithAPIPrefix returns an API subject with prefix in place of APIPrefix. It returns any
// other subject unchanged, and so it does if prefix is empty.
func WithAPIPrefix(prefix, subject string) string {
	if rest, isAPI := strings.CutPrefix(subject, APIPrefix+"."); isAPI && prefix != "" {
		return join(prefix, rest)
	}
	return subject
}

// Tree matches all subjects that begin with the stream's two tokens, such as jobcar.result.>.
func (s Stream) Tree() string { return join(public, token(s.Captures(), 1), ">") }

// StreamOf returns the stream that stores a subject, or "".
func StreamOf(subject string) Stream {
	for _, stream := range Streams() {
		if Covers([]string{stream.Captures()}, subject) {
			return stream
		}
	}
	return ""
}

// Spare is the subject of a message that keeps room free in the stream of another subject.
// Readers pass over it, as they do over a Piece.
func Spare(beside string) string { return beside + pieceMark + "spare" }
