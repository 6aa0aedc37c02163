// Package integration tests the built jobcar binary against real NATS servers,
// real processes and real kills. It has no code of its own.
package integration
