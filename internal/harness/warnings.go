package harness

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"

	"github.com/jobcar/jobcar/internal/marshal"
)

// Warning is a reason why a harness may not work with an adapter that is whole.
type Warning struct {
	Problem string `json:"problem"`
	Fix     string `json:"fix"`
	// Blocks means that the harness will not load the adapter, or cannot run jobs with it.
	Blocks bool `json:"blocks"`
}

func blocker(problem, fix string) Warning { return Warning{Problem: problem, Fix: fix, Blocks: true} }

// Warnings looks at the harness's version and settings. The scope is the adapter's,
// user is the user's, and project is where the harness will be started.
func (h Harness) Warnings(ctx context.Context, scope, user, project Scope) []Warning {
	var warnings []Warning
	switch h {
	case Pi:
		warnings = piWarnings(scope, user)
	case OhMyPi:
		warnings = ohMyPiWarnings(user, project)
	case Claude:
		warnings = claudeWarnings(scope, user, project)
	case Codex:
		warnings = codexWarnings(scope, user, project)
	case Opencode:
		warnings = opencodeWarnings(scope)
	}
	return append(warnings, h.versionWarnings(ctx)...)
}

// readSettings returns the zero value for a file that is missing or broken. The harness reports a broken one.
func readSettings[T any](path string, unmarshal func([]byte, any) error) (settings T) {
	if file, err := os.ReadFile(path); err == nil {
		_ = unmarshal(marshal.DecodeText(file), &settings) // a value of the wrong type leaves the others good
	}
	return settings
}

// realPath is how harnesses name a directory in their lists of trusted ones.
func realPath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

// ancestry returns a directory and those above it, nearest first.
func ancestry(dir string) []string {
	dirs := []string{realPath(dir)}
	for last := dirs[0]; filepath.Dir(last) != last; last = filepath.Dir(last) {
		dirs = append(dirs, filepath.Dir(last))
	}
	return dirs
}

// repositoryAncestry is ancestry up to the root of a Git repository. Outside one, it is the directory alone.
func repositoryAncestry(dir string) []string {
	dirs := ancestry(dir)
	root := slices.IndexFunc(dirs, func(dir string) bool {
		_, err := os.Stat(filepath.Join(dir, ".git"))
		return err == nil
	})
	return dirs[:max(root, 0)+1]
}

func piWarnings(scope, user Scope) (warnings []Warning) {
	type settings struct {
		DefaultProjectTrust string
		Extensions          []string
	}
	dirOf := func(s Scope) string { return s.configDir(".pi", ".pi/agent", "PI_CODING_AGENT_DIR") }

	own := filepath.Join(dirOf(scope), "settings.json")
	if slices.ContainsFunc(readSettings[settings](own, json.Unmarshal).Extensions, excludesPiExtension) {
		warnings = append(warnings, blocker(own+" turns jobcar's extension off", "turn it on in `pi config`"))
	}
	if scope.User {
		return warnings
	}

	trusted := readSettings[settings](filepath.Join(dirOf(user), "settings.json"), json.Unmarshal).DefaultProjectTrust == "always"
	decisions := readSettings[map[string]*bool](filepath.Join(dirOf(user), "trust.json"), json.Unmarshal)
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

func ohMyPiWarnings(user, project Scope) []Warning {
	type settings struct {
		DisabledExtensions []string `yaml:"disabledExtensions"`
	}
	// The project's list takes the place of the user's.
	for _, s := range []Scope{project, user} {
		path := filepath.Join(s.configDir(".omp", ".omp/agent", "PI_CODING_AGENT_DIR"), "config.yml")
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

func opencodeWarnings(scope Scope) (warnings []Warning) {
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
