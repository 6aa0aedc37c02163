package harness

// claudeManagedFile holds the settings of Claude Code that an administrator has fixed.
const claudeManagedFile = "/Library/Application Support/ClaudeCode/managed-settings.json"
