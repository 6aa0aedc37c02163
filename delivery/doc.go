// Package delivery takes a result from its runner to its owner, once.
//
// A runner's Outbox publishes results to JetStream until it has them, so at
// least once. The owner's Inbox makes that exactly once: each result goes
//
//	pending → offered (in a batch with a delivery id) → consumed
//
// and each step is an event in the owner's ledger, a log in JetStream.
//
// What always holds:
//
//   - Nobody is told of a step before JetStream has it on disk: in the ledger,
//     or, for a first offer, in the result's own message (see promise.go).
//   - The ledger is appended to by compare-and-set, so a decision made on an
//     outdated state is never recorded. That fences a second sidecar.
//   - A result is in at most one offer, and an offer keeps its id and members
//     until it is acknowledged. Only adopt and forget take a member out.
//   - A consumed job is marked by its id, and a later copy of it is dropped.
//   - A result is offered only through the fence of package epoch. One that is
//     kept out becomes a dead letter before its copy in the stream may go.
//
// Only the Inbox that holds a session appends to its ledger, with one exception:
// TakeOver, by which an operator takes a dead letter away.
//
// The decisions are pure (state.go, book.go). The files around them do the I/O.
package delivery
