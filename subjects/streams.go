package subjects

// Stream names one of jobcar's JetStream streams. Their number is fixed,
// however many sessions there are.
type Stream string

// The streams.
const (
	ResultStream  Stream = "JOBCAR_RESULTS"
	DeadStream    Stream = "JOBCAR_DEAD"
	LedgerStream  Stream = "JOBCAR_LEDGER"
	SessionStream Stream = "JOBCAR_SESSIONS"
)

// Captures lists the subjects that the stream stores.
func (s Stream) Captures() []string {
	return map[Stream][]string{
		ResultStream:  {Results(Any)},
		DeadStream:    {DeadLetters(Any)},
		LedgerStream:  {Ledger(Any)},
		SessionStream: {Card(Any), Checkpoint(Any)},
	}[s]
}

// FeedMapping is the republish rule that puts stored messages on their Feed.
func FeedMapping() (source, destination string) { return join(public, ">"), Feed(join(public, ">")) }
