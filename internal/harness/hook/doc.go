// Package hook answers a harness's events, which is how results reach a conversation.
//
// What always holds:
//
//   - Waking an idle agent consumes nothing. The next hook delivers the result.
//   - A batch that was shown to a harness is acknowledged only once the harness's own
//     record of the conversation has its delivery id. Otherwise it is shown again.
//   - A hook grants no permission that the user has not, and its failure never fails
//     the harness. Whether a command may run is decided in harness.Harness.Authorize.
package hook
