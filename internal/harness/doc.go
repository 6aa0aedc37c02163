// Package harness describes the coding agents that jobcar has an adapter for.
//
// Everything that differs between them is in one Harness value each: see claude.go,
// codex.go, opencode.go and pi.go. Other code reads those values, and never asks
// which harness it has. Package install edits a harness's files, and package hook
// answers its events.
//
// Each conversation has a session of its own, and so has each of its subagents.
// Results are taken only after entering the conversation, and only from its epoch.
package harness
