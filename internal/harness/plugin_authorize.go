package harness

import (
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/toolcall"
)

// PluginCheckKey is a key of _meta. In a plugin's request it says whether the plugin has judged
// the call's command already. In the server's question to a plugin it has what is left to judge.
const PluginCheckKey = "jobcar/check"

// authorizePlugin hands a call back to the plugin, which alone can reach its harness's rules.
// A plugin judges a single plain command before it sends the call, since the harness may
// rewrite that. Only the server knows what any other call would do.
func authorizePlugin(call ToolCall) (Grant, error) {
	state, _ := call.Meta[PluginCheckKey].(map[string]any)
	left := call.Call
	// A plugin that says nothing is of a release in which every command was a plain one.
	if state["command_judged"] != false && isPlain(left) {
		left.Commands = nil
	}
	if len(left.Commands)+len(left.Reads)+len(left.Writes) == 0 {
		return Grant{}, nil
	}
	if state == nil {
		return Grant{}, codec.PermissionDenied.Errorf("this adapter is too old to check such a call; the user should run `jobcar install` again")
	}
	return Grant{Ask: left.Describe(), Check: &left}, nil
}

func isPlain(call toolcall.Call) bool {
	return !slices.ContainsFunc(call.Commands, func(c toolcall.Command) bool { return !c.Plain })
}
