// Package pool queues jobs for whichever runner of a group is free.
//
// A pool is a JetStream work queue. It delivers each job to some runner, and again
// to another if the first does not acknowledge it in time. So receiving a job from
// the queue gives no right to run it; winning its claim does.
//
// # Invariants
//
//   - A job is started only by the runner with the first claim on it. A claim is
//     made by compare-and-set, and outlives the job's message in the queue.
//   - An owner stops a queued job by claiming it itself, and then removes it.
//   - A job leaves the queue only when its runner has it on disk, when it has been
//     withdrawn, or when its runner has stayed away for too long.
//
// The owner calls [Submit]. A runner calls [Join], and then for each job
// [Queue.Next], [TryClaim] and [Message.Done]. The result goes to the owner like any
// other, and the owner checks its sender with [ClaimOn].
package pool
