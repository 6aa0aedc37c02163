// Package fault lets tests kill a process at a named step of a result's way.
// It is compiled in only with the build tag "faults".
package fault

// DirVariable names a directory in which a file arms the Point, or takes out
// the Guard, of the same name.
const DirVariable = "JOBCAR_FAULTS"

// ShortWaits is the file there that turns the minutes of a Long wait into seconds.
const ShortWaits = "haste"

// Point is a step at which a process can be made to die.
type Point string

// The points, in the order in which a result passes them.
const (
	PoolJobClaimed     Point = "pool-job-claimed"
	StartReceived      Point = "start-received"
	StartRecorded      Point = "start-recorded"
	SpawnSent          Point = "spawn-sent"
	KeeperSpawned      Point = "keeper-spawned"
	SpawnRecorded      Point = "spawn-recorded"
	PoolJobStarted     Point = "pool-job-started"
	InputSent          Point = "input-sent"
	KeeperReaped       Point = "keeper-reaped"
	KeeperRecorded     Point = "keeper-recorded"
	EndReceived        Point = "end-received"
	EndRecorded        Point = "end-recorded"
	BatchPublished     Point = "batch-published"
	OfferDecided       Point = "offer-decided"
	OfferRecorded      Point = "offer-recorded"
	ClientReceived     Point = "client-received"
	SinkHalfWritten    Point = "sink-half-written"
	SinkWritten        Point = "sink-written"
	AckReceived        Point = "ack-received"
	AckRecorded        Point = "ack-recorded"
	EpochRecorded      Point = "epoch-recorded"
	DeadLetterWritten  Point = "letter-written"
	AdoptRecorded      Point = "adopt-recorded"
	DeadLetterRequeued Point = "letter-revived"
	StoreCommitted     Point = "store-committed"
)

// Guard is a safeguard that a test takes out, to show that its checker notices.
type Guard string

// The guards.
const (
	Deduplication Guard = "no-deduplication"
	EpochFence    Guard = "no-epoch-fence"
)
