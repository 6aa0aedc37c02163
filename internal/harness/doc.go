// Package harness ties jobcar to coding agents: it installs their adapters, and
// answers their hooks.
//
// What always holds:
//
//   - A conversation has a session of its own, and so has each of its subagents.
//     Results are taken only after entering the conversation, and through its epoch.
//   - Whatever wakes an idle agent is only a doorbell. It takes nothing.
//   - A batch that was handed to a harness is acknowledged once the harness's own
//     record of the conversation has its delivery id, and is offered again if not.
//   - A hook decides no permission, and its failure is never the harness's. Whether a
//     command may run is decided in Authorize.
package harness
