// Package keeper is the parent of a sidecar's jobs. It is a process of its own
// and knows nothing of NATS, so jobs outlive the sidecar and the broker with
// their output, deadline and exit status intact.
//
// What always holds:
//
//   - Only the keeper starts a job, writes its ring, and reaps it. A spawner may
//     do the first and the last for it.
//   - No signal that can be caught ends the keeper by itself, since any job can send one.
//   - A job's end is reported only after all that its main process wrote is in
//     the ring, and again to each new sidecar until one collects it.
//   - One sidecar is served at a time, to the end of what it sent. So a job that
//     is missing from the Snapshot of the keeper it was meant for never started.
//   - A sidecar that is slow or stopped never holds up output, a deadline or a
//     daemon's restart. Nor does a job that leaves its input unread.
//   - An input is carried out once for its key, whichever sidecars send it.
//   - A daemon's events are numbered, and each report repeats the latest. So
//     none needs to be acknowledged.
//
// Importing the package lets the program be launched as a keeper.
package keeper
