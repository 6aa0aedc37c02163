package subjects

import "strings"

// rosterMark sets a pool's entries apart from the sessions in SessionStream.
const rosterMark = pieceMark + "pool"

// RosterEntry is the subject of runner's note that it serves a pool. Any session could store
// one, so it only says whom to ask on RunnerStatus.
func RosterEntry(pool, runner string) string { return SessionInfo(Address(pool+rosterMark, runner)) }

// RunnerStatus is where runner says what it does for a pool.
func RunnerStatus(pool, runner string) string { return join(internal, "pool", pool, runner) }

// QueueCount is where any one of a pool's runners counts its queued jobs.
func QueueCount(pool string) string { return RunnerStatus(pool, "_") }

// PoolsIn returns the pools that a list of publish permissions names.
func PoolsIn(allowed []string) (pools []string) {
	for _, pattern := range allowed {
		if pool := token(pattern, 2); pattern == RunnerStatus(pool, Any) && CheckName(pool) == nil {
			pools = append(pools, pool)
		}
	}
	return pools
}

// PoolOfQueue returns the pool that a queue belongs to. See WorkerQueue.
func PoolOfQueue(queue string) string { return strings.TrimSuffix(queue, WorkerQueue("")) }

// QueueOf returns the queue in a subject that Pool or Queued built.
func QueueOf(subject string) string { return token(subject, 2) }

// ConsumerInfo is the API subject that describes a consumer of the stream.
func (s Stream) ConsumerInfo(name string) string { return s.api("CONSUMER.INFO", name) }

// Subjects is the API subject that can list the subjects in the stream.
func (s Stream) Subjects() string { return s.api("STREAM.INFO") }

// Counter is the name under which session reads a queue to count it. That differs from its
// own, so that a long count does not hold up a runner that is choosing its next job.
func Counter(session string) string { return session + pieceMark + "count" }

// WatchSubjects returns what session publishes on to count a pool's jobs and ask its runners.
// That lets it read the queued jobs, as the pool's runners can.
func WatchSubjects(session, pool string) []string {
	publish := []string{RunnerStatus(pool, Any), ClaimStream.Reader(Any, StartedEarly(pool, Any, Any, Any))}
	for _, queue := range []string{pool, WorkerQueue(pool)} {
		publish = append(publish,
			PoolStream.Reader(Peeker(Counter(session)), Pool(queue, Any)), PoolStream.ConsumerInfo(queue),
			QueuedStream.Reader(Peeker(Counter(session)), Queued(queue, Any, Any)), QueuedStream.ConsumerInfo(queue))
	}
	return publish
}
