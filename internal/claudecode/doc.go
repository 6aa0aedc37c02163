// Package claudecode holds jobs to what Claude Code allows its own Bash tool.
//
// Claude Code does the judging. jobcar's mod, a plugin that runs inside it, makes
// a real call of the Bash tool with the job's command, and stops that call just
// before it would run. So the rules, the mode, the user's hooks and the
// permission dialog all apply, and none of them is imitated here. The files
// that a call reads or writes are put to the checks of the Read and Edit tools.
//
// What always holds:
//
//   - The MCP server asks the mod itself, about the parameters that it is about to
//     run. Nothing in a tool's arguments, and no file, counts as proof of a check.
//   - The two talk through a relay process. The server believes it only if the same
//     Claude Code process started them both.
//   - Without the mod, a job runs only if Bash has no rule, hook or sandbox.
package claudecode
