// Package delivery takes a job's result from the runner that produced it to the
// session that owns it, exactly once.
//
// The runner's [Outbox] publishes each result to JetStream, and retries until it
// is stored. That is at-least-once. The owner's [Inbox] drops the duplicates, and
// takes each result through three states:
//
//	pending → offered (in a batch with a delivery id) → consumed
//
// Offers and acknowledgements are events in the session's ledger, which is a log
// on one JetStream subject.
//
// # Invariants
//
//   - No caller learns of a step before JetStream has it on disk: in the ledger
//     or, for an inline offer, in the result's own message (see inline.go).
//   - The ledger is appended to by compare-and-set, so a decision made on outdated
//     state is never recorded. That also fences out a sidecar that was replaced.
//   - A result is in at most one offer, and an offer keeps its id and members
//     until it is acknowledged. Only Adopt, Forget and a rejection take a member
//     out, and an event leaves once it is obsolete.
//   - The id of a consumed result is remembered, and later copies are dropped.
//   - A result is offered only if its epoch belongs to the current conversation
//     (see package epoch), and it was not rejected. Any other is written as a dead
//     letter before its copy in the result stream is removed. A job's events differ:
//     see jobevents.go.
//   - The result of a group's member is offered only once every member has ended, or
//     to a caller that names that job. See held.go.
//   - Only the Inbox that holds a session appends to its ledger. The one exception
//     is TakeOver, with which an operator moves a dead letter to another session.
//
// # The parts of an Inbox
//
// Three types hold what decisions are made from. They do no I/O.
//
//	index    the ledger's state, and the results and dead letters in the streams
//	holders  which callers are present, so that their offers go to nobody else
//	waiters  the blocked calls, and the results that they have reserved
//
// The others do the work. Each calls only those above it.
//
//	ledgerWriter  applies events to the index, and appends them to the ledger
//	missTracker   decides when a cluster's "not found" can be trusted
//	authorizer    checks that a result comes from the runner that had the job
//	remoteJobs    keeps the ledger's entries for jobs that run elsewhere
//	receiver      reads the streams into the index
//	dispatcher    offers batches to callers, and records acknowledgements
//	compactor     removes consumed results from the stream
//	reconciler    moves results to and from the dead letter stream
//	repairer      publishes again what a damaged stream has lost
//
// An Inbox runs three goroutines: the ledger's writer, the reconciler, and
// Inbox.maintain. Abandon waits for them.
//
// # Locks
//
// No lock is held over a request to the NATS server. Writes that must not overlap
// are given to one goroutine instead: ledger appends to the ledgerWriter's, and
// moves of results between streams to the reconciler's.
//
// The inbox lock, shared.mu, guards the index, the holders, the waiters and the
// writer's queue together, because one decision reads them all. The order is:
//
//  1. The inbox lock.
//  2. The sidecar's locks that Hooks.Arrived, Hooks.Delivering,
//     HomeState.WasConsumed and Config.Grace take. They are called with the inbox
//     lock held, so code that holds one of those locks must not call the Inbox.
//
// An Outbox never holds a lock while it calls an Inbox or its Source. Its order is:
//
//  1. Outbox.mu or confirmer.mu, never both.
//  2. workerGroup.mu, under which OutboxConfig.Busy is called.
//
// Nothing else is locked while missTracker.mu or the lock of a bus.Bus is held.
package delivery
