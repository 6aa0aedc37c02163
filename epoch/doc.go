// Package epoch numbers a session's conversations, and decides which results
// may enter the current one.
//
// What always holds:
//
//   - The number only grows, and no number names two conversations.
//   - A result tagged with an epoch passes the fence only while the session is
//     in that epoch, or has returned to that epoch's conversation by its key.
//   - Nothing passes the fence of a closed session.
//
// A Generation is changed only by applying the session's ledger (see package
// delivery), so only by the sidecar that holds the session.
package epoch
