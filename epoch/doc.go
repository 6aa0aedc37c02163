// Package epoch numbers a session's conversations, and decides which results
// may enter the current one.
//
// An epoch is the number of one stretch of a conversation. Each job is tagged with the
// epoch in which it was started. Starting a new conversation, or resuming an old one,
// begins the next epoch. The fence, [Generation.Admits], keeps a result from
// reaching a conversation other than its own.
//
// # Invariants
//
//   - The number only grows, and no number names two conversations.
//   - A result tagged with an epoch passes the fence only while the session is
//     in that epoch, or has resumed that epoch's conversation by its key.
//   - Nothing passes the fence of a closed session.
//
// A Generation is changed only by applying the session's ledger (see package
// delivery), so only by the sidecar that holds the session.
package epoch
