package subjects

// Stream names one of jobcar's JetStream streams. Their number is fixed,
// however many sessions there are.
type Stream string

// The streams. Every session may read all of ClaimStream and SessionStream.
const (
	ResultStream     Stream = "JOBCAR_RESULTS"
	DeadStream       Stream = "JOBCAR_DEAD"
	LedgerStream     Stream = "JOBCAR_LEDGER"
	CheckpointStream Stream = "JOBCAR_CHECKPOINTS"
	PoolStream       Stream = "JOBCAR_POOLS"
	QueuedStream     Stream = "JOBCAR_QUEUED"
	ClaimStream      Stream = "JOBCAR_CLAIMS"
	SessionStream    Stream = "JOBCAR_SESSIONS"
	BodyStream       Stream = "JOBCAR_BODIES"
)

// Streams lists them all.
func Streams() []Stream {
	return []Stream{ResultStream, DeadStream, LedgerStream, CheckpointStream, PoolStream, QueuedStream, ClaimStream, SessionStream, BodyStream}
}

// Captures returns the subjects that the stream stores.
func (s Stream) Captures() string {
	return map[Stream]string{
		ResultStream: Results(Any), DeadStream: DeadLetters(Any), LedgerStream: Ledger(Any), CheckpointStream: Checkpoint(Any, Any),
		PoolStream: Pool(Any, Any), QueuedStream: Queued(Any, Any, Any), ClaimStream: Claim(Any, Any, Any, Any), SessionStream: SessionInfo(Any),
		BodyStream: Places(Any).Pieces(Any),
	}[s]
}

// FeedMapping is the republish rule that puts stored messages on their Feed.
func FeedMapping() (source, destination string) { return join(public, ">"), Feed(join(public, ">")) }

// WhoAmI is where a client asks the server for its account and permissions.
const WhoAmI = "$SYS.REQ.USER.INFO"

// UpdateAccount is where a system user gives the servers an account's new JWT.
const UpdateAccount = "$SYS.REQ.CLAIMS.UPDATE"

func (s Stream) api(verb string, rest ...string) string {
	return join(append([]string{"$JS.API", verb, string(s)}, rest...)...)
}

// Reader is the API subject that creates a consumer of the stream. The server checks
// the consumer's filter against this subject, so a permission can limit what is read.
func (s Stream) Reader(name, filter string) string { return s.api("CONSUMER.CREATE", name, filter) }

// Create is the API subject that creates the stream.
func (s Stream) Create() string { return s.api("STREAM.CREATE") }

// Delete is the API subject that deletes any one message of the stream.
func (s Stream) Delete() string { return s.api("STREAM.MSG.DELETE") }

// Get is the API subject that returns any one message of the stream.
func (s Stream) Get() string { return s.api("STREAM.MSG.GET") }
