package harness

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/jobcar/jobcar/internal/harness/install"
)

// codexRequirementsFile holds what an administrator lets Codex do.
const codexRequirementsFile = "/etc/codex/requirements.toml"

// codexSwitches are the settings of Codex that decide whether the adapter works.
type codexSwitches struct {
	Features struct{ Hooks *bool }
	Servers  map[string]struct{ Enabled *bool } `toml:"mcp_servers"`
	// ManagedHooksOnly is in an administrator's requirements alone.
	ManagedHooksOnly bool `toml:"allow_managed_hooks_only"`
	Projects         map[string]struct {
		TrustLevel string `toml:"trust_level"`
	}
	Hooks struct {
		State map[string]struct {
			TrustedHash string `toml:"trusted_hash"`
			Enabled     *bool
		}
	}
}

func codexWarnings(scope, user, project install.Scope) (warnings []Warning) {
	users := readSettings[codexSwitches](codexDir.path(user, "config.toml"), toml.Unmarshal)

	if !scope.User && !users.trusts(scope.Dir) {
		warnings = append(warnings, blocker("Codex does not trust this project, so it will not load the adapter",
			"start codex here and trust the project, or use `jobcar install codex --user`"))
	}
	for _, s := range []install.Scope{project, user} {
		path := codexDir.path(s, "config.toml")
		if on := readSettings[codexSwitches](path, toml.Unmarshal).Features.Hooks; on != nil {
			if !*on {
				warnings = append(warnings, blocker(path+" turns hooks off, so no result comes by itself", "take hooks out of [features]"))
			}
			break
		}
	}
	own := codexDir.path(scope, "config.toml")
	if on := readSettings[codexSwitches](own, toml.Unmarshal).Servers[install.ServerName].Enabled; on != nil && !*on {
		warnings = append(warnings, blocker(own+" turns jobcar's server off", "take enabled out of [mcp_servers.jobcar]"))
	}
	required := readSettings[codexSwitches](codexRequirementsFile, toml.Unmarshal)
	if _, listed := required.Servers[install.ServerName]; required.ManagedHooksOnly || required.Servers != nil && !listed {
		warnings = append(warnings, blocker(codexRequirementsFile+" does not allow jobcar's hooks or its server", "ask your administrator"))
	}
	if !users.runsHooksOf(codexDir.path(scope, "hooks.json")) {
		warnings = append(warnings, blocker("Codex has not been told to trust jobcar's hooks, so no result comes by itself", "start codex and trust them in /hooks"))
	}
	return warnings
}

func (s codexSwitches) trusts(project string) bool {
	for _, dir := range append(repositoryAncestry(project), project) {
		if level := s.Projects[dir].TrustLevel; level != "" {
			return level == "trusted"
		}
	}
	return false
}

// runsHooksOf reports whether the user has trusted each of jobcar's hooks in a file.
// Only Codex can tell whether one has changed since.
func (s codexSwitches) runsHooksOf(path string) bool {
	type file struct {
		Hooks map[string][]install.HookGroup
	}
	runs := func(key string) bool {
		state := s.Hooks.State[key]
		return state.TrustedHash != "" && (state.Enabled == nil || *state.Enabled)
	}
	wordBoundary := regexp.MustCompile(`([a-z])([A-Z])`)
	for event, groups := range readSettings[file](path, json.Unmarshal).Hooks {
		event = strings.ToLower(wordBoundary.ReplaceAllString(event, "${1}_$2"))
		for i, group := range groups {
			for j, hook := range group.Hooks {
				place := fmt.Sprintf(":%s:%d:%d", event, i, j)
				if hook.RunsJobcar(codexName) && !runs(path+place) && !runs(realPath(path)+place) {
					return false
				}
			}
		}
	}
	return true
}
