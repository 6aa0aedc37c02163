// Package keeper is the parent of a sidecar's jobs. The keeper is a separate
// process that knows nothing of NATS, so jobs outlive the sidecar and the broker
// with their output, deadline and exit status intact. A sidecar talks to it
// through a [Link].
//
// What always holds:
//
//   - Only the keeper starts a job, writes its output ring, and reaps it. It may
//     delegate starting and reaping to a spawner (spawner.go), or to a terminal's
//     session leader (leader.go).
//   - A signal that can be caught is not enough to end the keeper, because any
//     job can send one.
//   - A job's exit is reported only after everything that its main process wrote
//     is in the ring. It is reported again to each new sidecar, until one collects it.
//   - A job's secrets are masked before its output is stored or watched.
//   - One sidecar is served at a time, and all of its requests are handled before
//     the next one attaches. So a job that was sent to this keeper and is missing
//     from its Snapshot never started.
//   - A slow or suspended sidecar never delays output, a deadline or a daemon's
//     restart. Neither does a job that leaves its input unread.
//   - An input with a key is applied once, however many sidecars send it.
//   - A daemon's events are numbered, and each report repeats the latest ones, so
//     events need no acknowledgement.
//   - The events of a job's watch (see package watch) are in each of its reports until a
//     sidecar says that it has stored them. None comes after the job's exit.
//
// Importing the package lets the program be launched as a keeper or a spawner.
package keeper
