package harness

import (
	"encoding/json"
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/jobcar/jobcar/internal/harness/install"
)

// Pi describes pi. Its adapter is the extension adapters/pi.ts.
var Pi = &Harness{
	Name:          piName,
	NextStep:      "Restart pi.",
	Hooks:         HookTraits{Plugin: true, Images: true},
	tested:        testedVersions{program: "pi", oldest: "1.11.0", newest: "1.11.0"},
	files:         func(s install.Scope) []install.File { return piFiles(piDir.path(s), piName) },
	warnings:      piWarnings,
	shellVariable: "PI_SESSION_ID",
}

// OhMyPi describes oh-my-pi, a fork of pi that loads the same extension.
var OhMyPi = &Harness{
	Name:     ohMyPiName,
	NextStep: "Restart oh-my-pi.",
	Hooks:    HookTraits{Plugin: true, Images: true},
	mcp:      mcpTraits{clientName: "omp-coding-agent", startsOthersServers: true},
	tested:   testedVersions{program: "omp", oldest: "18.2.3", newest: "18.2.3"},
	files:    func(s install.Scope) []install.File { return piFiles(ohMyPiDir.path(s), ohMyPiName) },
	warnings: ohMyPiWarnings,
}

const (
	piName     = "pi"
	ohMyPiName = "oh-my-pi"
)

var (
	piDir     = configDir{project: ".pi", user: ".pi/agent", variable: "PI_CODING_AGENT_DIR"}
	ohMyPiDir = configDir{project: ".omp", user: ".omp/agent", variable: "PI_CODING_AGENT_DIR"}
)

func piFiles(dir, harness string) []install.File {
	return pluginFiles(filepath.Join(dir, "extensions"), harness, "pi.ts", "pi-shell.ts", "oh-my-pi-shell.ts")
}

func piWarnings(scope, user, _ install.Scope) (warnings []Warning) {
	type settings struct {
		DefaultProjectTrust string
		Extensions          []string
	}
	own := piDir.path(scope, "settings.json")
	if slices.ContainsFunc(readSettings[settings](own, json.Unmarshal).Extensions, excludesPiExtension) {
		warnings = append(warnings, blocker(own+" turns jobcar's extension off", "turn it on in `pi config`"))
	}
	if scope.User {
		return warnings
	}

	trusted := readSettings[settings](piDir.path(user, "settings.json"), json.Unmarshal).DefaultProjectTrust == "always"
	decisions := readSettings[map[string]*bool](piDir.path(user, "trust.json"), json.Unmarshal)
	for _, dir := range ancestry(scope.Dir) {
		if decision := decisions[dir]; decision != nil {
			trusted = *decision
			break
		}
	}
	if !trusted {
		warnings = append(warnings, blocker("pi does not trust this project, so it will not load the adapter, and says nothing of that under -p or in RPC mode",
			"start pi here and trust the project, or use `jobcar install pi --user`"))
	}
	return warnings
}

// excludesPiExtension reports whether an entry of pi's list of extensions is -PATH or !PATTERN for jobcar's.
func excludesPiExtension(entry string) bool {
	if entry == "" || entry[0] != '-' && entry[0] != '!' {
		return false
	}
	dir, name := filepath.Split(entry[1:])
	matched, _ := filepath.Match(name, "jobcar.ts") // a bad pattern matches nothing
	return matched && (dir == "" || filepath.Base(dir) == "extensions" || filepath.Base(dir) == "**")
}

func ohMyPiWarnings(_, user, project install.Scope) []Warning {
	type settings struct {
		DisabledExtensions []string `yaml:"disabledExtensions"`
	}
	// The project's list takes the place of the user's.
	for _, s := range []install.Scope{project, user} {
		path := ohMyPiDir.path(s, "config.yml")
		disabled := readSettings[settings](path, yaml.Unmarshal).DisabledExtensions
		if slices.Contains(disabled, "extension-module:jobcar") {
			return []Warning{blocker(path+" turns jobcar's extension off", "take extension-module:jobcar out of disabledExtensions")}
		}
		if disabled != nil {
			break
		}
	}
	return nil
}
