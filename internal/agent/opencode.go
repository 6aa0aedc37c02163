package agent

import (
	_ "embed"

	"al.essio.dev/pkg/shellescape"
)

//go:embed opencode.js
var opencodePlugin string

// opencodeSetup makes opencode load opencodePlugin.
//
// opencode has no asking mode. Rules in OPENCODE_PERMISSION would replace the user's, those
// that deny too, and would yield to the rules of one of its agents. So that variable only
// denies everything, until the plugin has rewritten the rules and removed that one.
//
// The shell writes the file, because a wrapper may not see jobcar's.
var opencodeSetup = `plugin=${XDG_CACHE_HOME:-$HOME/.cache}/opencode/jobcar-ask.js
mkdir -p "${plugin%/*}" && printf %s ` + shellescape.Quote(opencodePlugin) + ` >"$plugin.$$" && mv "$plugin.$$" "$plugin" || exit
config=${OPENCODE_CONFIG_CONTENT:-'{}'}
export OPENCODE_CONFIG_CONTENT="{\"plugin\":[\"$plugin\"],${config#*\{}"
export USERS_OPENCODE_PERMISSION="$OPENCODE_PERMISSION" OPENCODE_PERMISSION='{"**":"deny"}'`
