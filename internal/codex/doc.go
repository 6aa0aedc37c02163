// Package codex works out what Codex's shell tool would do with a command, so
// that a job is never given more: whether it is refused or needs approval, which
// sandbox it runs in, and with which environment.
//
// Codex's own program is asked wherever it can be: `codex app-server` for the
// settings and hooks, `codex execpolicy check` for the rules, and `codex sandbox`
// for the sandbox and the environment. What cannot be found out makes the answer
// stricter, never looser.
package codex
