// Package fault lets tests kill a process at a named step between a job's start and
// the consumption of its result. It does nothing without the build tag "faults".
package fault

// DirVariable names a directory. A file there arms the Point, or disables the
// Guard, that has the same name.
const DirVariable = "JOBCAR_FAULTS"

// ShortWaits is the name of the file that makes Long shorten minutes to seconds.
const ShortWaits = "haste"

// Point is a step at which a process can be made to die.
type Point string

// The points, in the order in which a result passes them.
const (
	GroupPlanned       Point = "group-planned"
	GroupRecorded      Point = "group-recorded"
	GroupHalfStarted   Point = "group-half-started"
	PoolJobClaimed     Point = "pool-job-claimed"
	StartReceived      Point = "start-received"
	JobPrepared        Point = "job-prepared"
	StartRecorded      Point = "start-recorded"
	SpawnSent          Point = "spawn-sent"
	KeeperSpawned      Point = "keeper-spawned"
	SpawnRecorded      Point = "spawn-recorded"
	PoolJobStarted     Point = "pool-job-started"
	TaskTaken          Point = "task-taken"
	TaskFinishReceived Point = "task-finish-received"
	TaskFinished       Point = "task-finished"
	InputSent          Point = "input-sent"
	KeeperReaped       Point = "keeper-reaped"
	KeeperRecorded     Point = "keeper-recorded"
	EndReceived        Point = "end-received"
	EndRecorded        Point = "end-recorded"
	PieceStored        Point = "piece-stored"
	PartsShipped       Point = "parts-shipped"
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

// The points that only a job with after or max_attempts passes.
const (
	StartSaved      Point = "start-saved"
	RetryRecorded   Point = "retry-recorded"
	AttemptDue      Point = "attempt-due"
	AttemptRecorded Point = "attempt-recorded"
	AttemptBegun    Point = "attempt-begun"
)

// Guard is a safeguard that a test can disable, to show that its checker notices.
type Guard string

// The guards.
const (
	Deduplication Guard = "no-deduplication"
	EpochFence    Guard = "no-epoch-fence"
)
