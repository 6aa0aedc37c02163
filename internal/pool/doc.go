// Package pool queues jobs for whichever runner of a group is free.
//
// A pool is a JetStream work queue. It delivers each job to some runner, and again
// to another if the first does not acknowledge it in time. So receiving a job from
// the queue gives no right to run it; winning its claim does.
//
// A work queue delivers in the order of arrival, and knows neither priorities nor
// callers. A consumer for each caller would not do: permissions cannot limit those to
// one pool, and a cluster would replicate each. So while jobs are waiting, a runner
// reads which they are (backlog.go), and takes the one whose turn it is. If the queue
// has yet to deliver that one, the runner takes it early, and leaves a note for
// whichever runner the queue delivers it to.
//
// The server syncs each message by itself, so on a fleet the jobs that are queued together
// share a message (submitter.go), and those that are taken together share a claim
// (claimlog.go). A runner takes only as many of a message's jobs as it has room for. It then
// notes which it is done with, and puts the message back for the rest (envelope.go).
//
// # Invariants
//
//   - A job is started only by the runner with the first claim on it. A claim is
//     made by compare-and-set, and outlives the job's message in the queue.
//   - An owner stops a queued job by claiming it itself, and then removes it.
//   - A message leaves the queue only when each of its jobs is on its runner's disk, has
//     been withdrawn, or has a runner that has stayed away for too long.
//
// The owner calls [Submitter.Submit]. A runner calls [Join] and [Queue.Take], and then for
// each job [Claims.Try] and [Message.Done]. The result goes to the owner like any other, and
// the owner checks its sender with [Claims.On].
package pool
