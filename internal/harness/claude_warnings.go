package harness

import (
	"encoding/json"
	"os/exec"
	"slices"

	"github.com/jobcar/jobcar/internal/harness/install"
)

// claudeSwitches are the settings of Claude Code that decide whether the adapter works.
type claudeSwitches struct {
	DisableAllHooks         *bool
	AllowManagedHooksOnly   bool
	EnabledPlugins          map[string]*bool
	StrictKnownMarketplaces []claudeMarketplace
	Sandbox                 struct{ Enabled *bool }
	DisabledMcpjsonServers  []string
}

type claudeMarketplace struct{ Source string }

func claudeWarnings(scope, user, project install.Scope) (warnings []Warning) {
	// The first file that has a setting decides it.
	paths := []string{
		claudeManagedFile,
		claudeDir.path(project, "settings.local.json"),
		claudeDir.path(project, "settings.json"),
		claudeDir.path(user, "settings.json"),
	}
	var files []claudeSwitches
	for _, path := range paths {
		files = append(files, readSettings[claudeSwitches](path, json.Unmarshal))
	}
	// setTo returns the file that decides a setting, if it has the wanted value there, or else "".
	setTo := func(want bool, setting func(claudeSwitches) *bool) string {
		at := slices.IndexFunc(files, func(s claudeSwitches) bool { return setting(s) != nil })
		if at < 0 || *setting(files[at]) != want {
			return ""
		}
		return paths[at]
	}
	managed := files[0]

	if path := setTo(true, func(s claudeSwitches) *bool { return s.DisableAllHooks }); path != "" {
		warnings = append(warnings, blocker(path+" has disableAllHooks, so none of jobcar's tools works", "take that setting out"))
	}
	if managed.AllowManagedHooksOnly {
		warnings = append(warnings, blocker(claudeManagedFile+" has allowManagedHooksOnly, so none of jobcar's tools works", "ask your administrator"))
	}
	if at := slices.IndexFunc(files, func(s claudeSwitches) bool { return slices.Contains(s.DisabledMcpjsonServers, install.ServerName) }); at >= 0 && !scope.User {
		warnings = append(warnings, blocker(paths[at]+" turns jobcar's server off", "take jobcar out of disabledMcpjsonServers"))
	}
	if setTo(true, func(s claudeSwitches) *bool { return s.Sandbox.Enabled }) != "" {
		if _, err := exec.LookPath("srt"); err != nil {
			warnings = append(warnings, blocker("Claude Code's sandbox is on and srt is not on PATH, so jobs are refused", "run `npm install -g @anthropic-ai/sandbox-runtime`"))
		}
	}

	if path := setTo(true, func(s claudeSwitches) *bool { return s.EnabledPlugins["jobcar@jobcar"] }); path != "" {
		// Claude Code loads the plugin's mod in place of this adapter's, so the checks below do not apply.
		return append(warnings, Warning{
			Problem: path + " turns on jobcar's plugin too, so the model is shown each tool twice",
			Fix:     "keep one of them: run `claude plugin uninstall jobcar`, or `jobcar uninstall claude`",
		})
	}

	const withoutMod = ", so jobs are refused wherever Bash has rules or a sandbox"
	if path := setTo(false, func(s claudeSwitches) *bool { return s.EnabledPlugins["jobcar@skills-dir"] }); path != "" {
		warnings = append(warnings, Warning{Problem: path + " turns jobcar's mod off" + withoutMod, Fix: "take jobcar@skills-dir out of enabledPlugins"})
	}
	if known := managed.StrictKnownMarketplaces; known != nil && !slices.Contains(known, claudeMarketplace{"skills-dir"}) {
		warnings = append(warnings, Warning{Problem: claudeManagedFile + " does not allow jobcar's mod" + withoutMod, Fix: "ask your administrator to add skills-dir to strictKnownMarketplaces"})
	}
	if !scope.User && !claudeTrusts(user, scope.Dir) {
		warnings = append(warnings, Warning{
			Problem: "Claude Code does not trust this project and will not load jobcar's mod" + withoutMod,
			Fix:     "start claude here and trust the project, or use `jobcar install claude --user`",
		})
	}
	return warnings
}

func claudeTrusts(user install.Scope, dir string) bool {
	type state struct {
		Projects map[string]struct{ HasTrustDialogAccepted bool }
	}
	projects := readSettings[state](claudeStateFile(user), json.Unmarshal).Projects
	return slices.ContainsFunc(repositoryAncestry(dir), func(dir string) bool { return projects[dir].HasTrustDialogAccepted })
}
