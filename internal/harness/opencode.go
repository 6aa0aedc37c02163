package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/jobcar/jobcar/internal/harness/install"
)

// Opencode describes opencode. Its adapter is the plugin adapters/opencode.ts.
var Opencode = &Harness{
	Name:       opencodeName,
	NextStep:   "Restart opencode.",
	Hooks:      HookTraits{Plugin: true},
	tested:     testedVersions{program: "opencode", oldest: "1.19.5", newest: "1.19.5"},
	files:      opencodeFiles,
	warnings:   opencodeWarnings,
	concurrent: true,
}

const opencodeName = "opencode"

func opencodeFiles(s install.Scope) []install.File {
	dir := filepath.Join(s.Dir, ".opencode")
	if s.User {
		dir = configDir{user: ".config", variable: "XDG_CONFIG_HOME"}.path(s, "opencode")
	}
	return pluginFiles(filepath.Join(dir, "plugins"), opencodeName, "opencode.ts", "opencode-rules.ts")
}

func opencodeWarnings(scope, _, _ install.Scope) (warnings []Warning) {
	variables := []string{"OPENCODE_PURE"}
	if !scope.User {
		variables = append(variables, "OPENCODE_DISABLE_PROJECT_CONFIG")
	}
	for _, name := range variables {
		if isSet, _ := strconv.ParseBool(os.Getenv(name)); isSet {
			warnings = append(warnings, blocker(fmt.Sprintf("%s is set, so opencode will not load the adapter", name), "unset it"))
		}
	}
	return warnings
}
