// Package group starts and cancels the jobs of a group. Holding and releasing their results
// is the work of the owner's inbox; see delivery/held.go.
//
// A group is started in three steps:
//
//  1. Every job is checked, here and by its runner. A refusal leaves nothing behind.
//  2. The request is saved in the home as a plan, and then the group is entered in the
//     session's ledger, with the ids of its jobs. From that entry on, the group exists.
//  3. Each job goes through control.Starter, as a single one would.
//
// What always holds:
//
//   - No job starts before step 2 is complete, and after it every job gets a result. A
//     sidecar that dies in step 3 leaves the plan, from which the next one goes on. A job
//     that cannot be started after all ends as spawn_failed.
//   - Starting a job again under the same id runs nothing twice.
//   - The ledger alone says which jobs are members and which have ended, so a session that
//     moves to another home keeps its groups.
package group
