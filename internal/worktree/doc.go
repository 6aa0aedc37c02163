// Package worktree carries a git repository's working tree to a job, and the job's
// changes back, with the real git.
//
// Bases.Snapshot records the caller's files as a base, which jobs share, and a
// difference, which is one job's. Checkout.Create makes a repository of the two where
// the job runs. Checkout.Diff finds what the job changed, and Apply merges that into a tree.
//
// What always holds:
//
//   - A snapshot only reads the caller's repository.
//   - Files travel byte for byte. No filter or line-ending conversion is applied, so
//     the job sees what the caller sees, and a patch fits the caller's files.
//   - Every git command that reads a file's content runs in a new git directory with
//     jobcar's own settings (see gitDir). So no config, hook, filter or file system monitor
//     of the caller's or the job's is ever run.
//   - No link is followed to read or write a file of a tree that a sandbox can write to, whenever
//     the link appears (see confined.go).
package worktree
