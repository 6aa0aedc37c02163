package agenttest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// ClaudePackage is the version of Claude Code that is tested and measured.
const ClaudePackage = "@anthropic-ai/claude-code@2.1.358"

// ClaudeKey is the API key in ClaudeEnv.
const ClaudeKey = "made-up"

// ClaudeEnv gives Claude Code a key, and keeps it from calling anything but the model.
var ClaudeEnv = []string{"ANTHROPIC_API_KEY=" + ClaudeKey, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1", "DISABLE_TELEMETRY=1", "DISABLE_AUTOUPDATER=1"}

// Claude returns the path of this platform's build of ClaudePackage.
func Claude() (string, error) {
	modules, err := NPMInstall(ClaudePackage)
	if err != nil {
		return "", err
	}
	found, _ := filepath.Glob(modules + "/@anthropic-ai/claude-code-*/claude")
	if len(found) != 1 {
		return "", fmt.Errorf("%s should have one build of Claude Code, and has %q", modules, found)
	}
	return found[0], nil
}

// NPMInstall puts pinned packages into the user's cache, the first time they are
// needed, and returns their node_modules. No package's install script runs.
func NPMInstall(packages ...string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "jobcar-test-tools", strings.NewReplacer("/", "+", "@", "").Replace(strings.Join(packages, ",")))
	modules := filepath.Join(dir, "node_modules")
	if _, err := os.Stat(dir); err == nil {
		return modules, nil
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return "", err
	}
	fresh, err := os.MkdirTemp(filepath.Dir(dir), "npm")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(fresh) }()
	npm := exec.Command("npm", append([]string{"install", "--prefix", ".", "--prefer-offline", "--no-audit", "--no-fund", "--ignore-scripts"}, packages...)...)
	npm.Dir = fresh
	if said, err := npm.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%s: %w: %s", npm, err, said)
	}
	_ = os.Rename(fresh, dir) // or another process was quicker
	return modules, nil
}
