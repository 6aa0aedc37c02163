// Package srt confines a job with srt, the sandbox program that Claude Code is built on.
//
// A job must outlive Claude Code, and so cannot run in its sandbox. It gets a copy:
// Look runs inside the original and reports a View, the View gives a Policy, and
// Run applies that to the job.
package srt
