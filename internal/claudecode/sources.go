package claudecode

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/proc"
)

// source is one place that Claude Code takes settings from.
type source struct {
	name     string
	settings Settings
	err      error
}

// limit is like Settings.limit. A source that cannot be read counts as a limit, since it may hold any rule.
func (s source) limit() string {
	if s.err != nil {
		return fmt.Sprintf("settings that jobcar cannot read (%v)", s.err)
	}
	return s.settings.limit()
}

// findLimit looks for a limit on Bash without the mod's help, and says where it is.
// fileTools are other tools whose hooks count too.
func findLimit(conversationDir string, fileTools ...string) string {
	sources := harnessFlags()
	for _, path := range settingsFiles(conversationDir) {
		sources = append(sources, readSource(path))
	}
	for _, s := range sources {
		if limit := cmp.Or(s.limit(), s.settings.hookFor(fileTools...)); limit != "" {
			return limit + " in " + s.name
		}
	}
	return ""
}

// settingsFiles lists every file that may apply. Listing one too many is safe: it can only cause a refusal.
func settingsFiles(conversationDir string) []string {
	userHome, _ := os.UserHomeDir() // without one there are no user settings
	config := cmp.Or(os.Getenv("CLAUDE_CONFIG_DIR"), filepath.Join(userHome, ".claude"))
	files := []string{filepath.Join(config, "settings.json"), filepath.Join(config, "remote-settings.json")}
	pluginHooks := filepath.Join(config, "plugins/cache/*/*/*/hooks/hooks.json")
	for _, pattern := range slices.Concat(managedSettings, []string{pluginHooks}) {
		found, _ := filepath.Glob(pattern) // a malformed pattern matches no file
		files = append(files, found...)
	}
	own, _ := os.Getwd() // if it is gone, so are its settings
	for _, dir := range []string{os.Getenv("CLAUDE_PROJECT_DIR"), own, conversationDir} {
		if !filepath.IsAbs(dir) {
			continue
		}
		files = append(files, filepath.Join(dir, ".claude", "settings.json"))
		// Local settings are kept at the root of the repository, which may be further up.
		for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			files = append(files, filepath.Join(dir, ".claude", "settings.local.json"))
		}
	}
	return files
}

func readSource(path string) source {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return source{name: path}
	}
	if err != nil {
		return source{name: path, err: err}
	}
	return parseSource(path, text)
}

func parseSource(name string, text []byte) source {
	s := source{name: name}
	if text = bytes.TrimSpace(marshal.DecodeText(text)); len(text) > 0 {
		s.err = json.Unmarshal(text, &s.settings)
	}
	return s
}

// harnessFlags reads the command line of the Claude Code that started this process.
func harnessFlags() []source {
	parent, _ := proc.InvocationOf(os.Getppid()) // another user's process is not Claude Code
	return flagSources(parent.Args)
}

// ruleInList finds each rule of a list that is separated by commas or spaces.
var ruleInList = lazyRegexp(`[^\s,()]+(\([^)]*\))?`)

// flagSources reads the rules on Claude Code's command line.
func flagSources(args []string) []source {
	var sources []source
	flags := source{name: "Claude Code's command line"}
	rules := &flags.settings.Permissions
	var flag string
	var tools []string
	var hasToolList bool
	for _, arg := range args {
		value := arg
		if strings.HasPrefix(arg, "-") {
			var hasValue bool
			if flag, value, hasValue = strings.Cut(arg, "="); !hasValue {
				continue
			}
		}
		listed := ruleInList().FindAllString(value, -1)
		switch flag {
		case "--allowedTools", "--allowed-tools":
			rules.Allow = append(rules.Allow, listed...)
		case "--disallowedTools", "--disallowed-tools":
			rules.Deny = append(rules.Deny, listed...)
		case "--tools":
			hasToolList = true
			tools = append(tools, listed...)
		case "--settings", "--managed-settings":
			if strings.HasPrefix(strings.TrimSpace(value), "{") {
				sources = append(sources, parseSource(flag, []byte(value)))
			} else {
				sources = append(sources, readSource(value))
			}
			flag = "" // it takes one value
		}
	}
	if hasToolList && !slices.Contains(tools, "Bash") && !slices.Contains(tools, "default") {
		rules.Deny = append(rules.Deny, "Bash")
	}
	return append(sources, flags)
}
