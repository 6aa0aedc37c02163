// Package integration tests the built jobcar binary against real NATS servers,
// real processes and real kills. It has no code of its own. Start reading at
// world_test.go, which has the temporary home that almost every test uses.
//
// The untagged tests need only Go, git and bash. Each build tag adds more:
//
//   - slow: long waits, large sizes, and upgrades from the last release;
//   - tools: tests that need other programs, such as tmux, bwrap or the nats CLI;
//   - harnesses: the real coding agents, and clients in Node;
//   - fulldisk, powercut, netns: tests that must run in Linux namespaces.
//
// .ci/run installs what they need and runs them, and `.ci/run long` runs the longest.
package integration
