package install

import (
	"slices"

	"al.essio.dev/pkg/shellescape"
)

// Settings that run jobcar from PATH may be shared with people who do not have it. So
// their hooks and their MCP server first look for the program, and are quiet without it.

// Program is the name by which shared settings find jobcar. FindProgram says where.
const Program = "jobcar"

// hookGuard ends a hook if jobcar is missing. It reads the event, since a harness reports
// a hook that closes its stdin early.
const hookGuard = preferKept + "command -v " + Program + " >/dev/null || exec cat >/dev/null; exec "

// serverGuard is a shell script that runs its arguments. If that program is missing, it
// acts as an MCP server without tools, since a harness reports a server that exits.
const serverGuard = preferKept + `command -v "$0" >/dev/null && exec "$0" "$@"; ` +
	`while read -r request; do ` +
	`case $request in ` +
	`*'"initialize"'*) reply='"result":{"protocolVersion":"2025-06-18","capabilities":{},"serverInfo":{"name":"jobcar is not installed","version":"0"}}';; ` +
	`*'"tools/list"'*) reply='"result":{"tools":[]}';; ` +
	`*) reply='"error":{"code":-32601,"message":"jobcar is not installed"}';; ` +
	`esac; ` +
	`printf '%s\n' "$request" | sed -En 's/.*("id": ?[^,}]+).*/{"jsonrpc":"2.0",\1,'"$reply"'}/p'; ` +
	`done`

// Command is how an adapter runs jobcar: the program, and any global flags.
type Command []string

// argv returns the words with which a plugin starts the program.
func (c Command) argv() []string {
	if c[0] == Program {
		return slices.Concat([]string{"sh", "-c", preferKept + `exec "$0" "$@"`}, c)
	}
	return c
}

// withoutScript returns the words of a command, without the shell script that looks for the program.
func withoutScript(words []string) []string {
	if len(words) > 3 && words[0] == "sh" && words[1] == "-c" {
		return words[3:]
	}
	return words
}

// hook returns the shell command of a harness's hooks.
func (c Command) hook(harness string) string {
	command := shellescape.QuoteCommand(c) + " hook " + harness
	if c[0] == Program {
		return hookGuard + command
	}
	return command
}

// server is an MCP server in a harness's settings.
type server struct {
	Command string   `json:"command" toml:"command"`
	Args    []string `json:"args"    toml:"args"`
}

// server returns the MCP server for a harness.
func (c Command) server(harness string) server {
	words := slices.Concat(c, []string{"mcp", "--harness", harness})
	if c[0] == Program {
		words = slices.Concat([]string{"sh", "-c", serverGuard}, words)
	}
	return server{words[0], words[1:]}
}

func (s server) equal(other server) bool {
	return s.Command == other.Command && slices.Equal(s.Args, other.Args)
}

// command is the reverse of Command.server. It returns nil for a server that jobcar did not add.
func (s server) command(harness string) Command {
	words := withoutScript(slices.Concat([]string{s.Command}, s.Args))
	at := slices.Index(words, "mcp")
	if at < 1 || !slices.Contains(words[at:], harness) {
		return nil
	}
	return words[:at:at]
}
