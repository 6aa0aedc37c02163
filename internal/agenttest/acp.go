package agenttest

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

// acpPackages has, for each agent that `start --agent` knows by name, the programs that it
// needs and the versions that are tested and measured.
var acpPackages = map[string]map[string]string{
	"claude":   {"claude-agent-acp": "@agentclientprotocol/claude-agent-acp@0.117.1"},
	"codex":    {"codex-acp": "@agentclientprotocol/codex-acp@2.14.1"},
	"gemini":   {"gemini": "@google/gemini-cli@0.72.0"},
	"opencode": {"opencode": "opencode-ai@1.19.5"},
	"pi":       {"pi-acp": "pi-acp@0.0.34", "pi": "@earendil-works/pi-coding-agent@1.11.0"},
}

// LinkACPAgent installs an agent, and links its programs into the directory bin.
func LinkACPAgent(agent, bin string) error {
	for program, pkg := range acpPackages[agent] {
		modules, err := NPMInstall(pkg)
		if err != nil {
			return err
		}
		path := filepath.Join(modules, ".bin", program)
		if program == "opencode" { // its install script would put the build there
			path = fmt.Sprintf("%s/opencode-%s-%s/bin/opencode", modules, runtime.GOOS, strings.Replace(runtime.GOARCH, "amd64", "x64", 1))
		}
		if err := os.Symlink(path, filepath.Join(bin, program)); err != nil {
			return err
		}
	}
	return nil
}
