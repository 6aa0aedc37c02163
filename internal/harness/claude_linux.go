package harness

// claudeManagedFile holds the settings of Claude Code that an administrator has fixed.
const claudeManagedFile = "/etc/claude-code/managed-settings.json"
