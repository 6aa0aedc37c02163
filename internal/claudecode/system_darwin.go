package claudecode

import "golang.org/x/sys/unix"

// A property list is not JSON, so one that exists counts as a limit.
var managedSettings = []string{
	"/Library/Application Support/ClaudeCode/managed-settings.json",
	"/Library/Application Support/ClaudeCode/managed-settings.d/*.json",
	"/Library/Managed Preferences/com.anthropic.claudecode.plist",
	"/Library/Managed Preferences/*/com.anthropic.claudecode.plist",
}

func peerPID(socket int) (int, error) {
	return unix.GetsockoptInt(socket, unix.SOL_LOCAL, unix.LOCAL_PEERPID)
}
