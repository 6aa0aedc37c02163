package harness

import (
	"strings"

	"github.com/jobcar/jobcar/internal/harness/install"
	"github.com/jobcar/jobcar/internal/marshal"
)

// claudePluginToolPrefix is what Claude Code puts before the names of the tools of the
// plugin from the marketplace. It has the plugin's name, and then the server's.
const claudePluginToolPrefix = "mcp__plugin_" + install.ServerName + "_" + install.ServerName + "__"

// IsOwnTool reports whether a harness's name for a tool is that of one of jobcar's.
func IsOwnTool(name string) bool {
	return strings.HasPrefix(name, ToolPrefix) || strings.HasPrefix(name, claudePluginToolPrefix)
}

// ClaudePluginFiles returns the server, the hooks and the mod of Claude Code's adapter as
// the files of a plugin, by their paths in it. The plugin must have the name
// install.ServerName. program is the path of jobcar in it.
func ClaudePluginFiles(program string) map[string][]byte {
	type object = map[string]any
	program = "${CLAUDE_PLUGIN_ROOT}/" + program
	hooks := map[string][]install.HookGroup{}
	for event, group := range claudeHooks(install.Hook{Type: "command", Command: `"` + program + `" hook ` + claudeName}) {
		group.Matcher = strings.Replace(group.Matcher, ToolPrefix, claudePluginToolPrefix, 1)
		hooks[event] = []install.HookGroup{group}
	}
	server := object{"command": program, "args": []string{"mcp", "--harness", claudeName}}
	return map[string][]byte{
		".mcp.json":        marshal.JSON.Encode(object{"mcpServers": object{install.ServerName: server}}),
		"hooks/hooks.json": marshal.JSON.Encode(object{"modules": []string{"./jobcar.ts"}, "hooks": hooks}),
		"hooks/jobcar.ts":  install.FillIn(adapterSource("claude.ts"), claudeName, install.Command{program}),
	}
}
