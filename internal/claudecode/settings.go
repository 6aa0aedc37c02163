package claudecode

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

// Settings are the parts of Claude Code's settings that bear on its Bash tool.
type Settings struct {
	Permissions struct {
		Allow []string `json:"allow"`
		Ask   []string `json:"ask"`
		Deny  []string `json:"deny"`
		// BlockReads makes a command ask before it reads outside the project.
		BlockReads bool `json:"blockReadsOutsideWorkingDirectories"`
	} `json:"permissions"`
	Sandbox *struct {
		Enabled      bool           `json:"enabled"`
		WeakerNested bool           `json:"enableWeakerNestedSandbox"`
		Network      map[string]any `json:"network"`
	} `json:"sandbox"`
	Hooks struct {
		PreToolUse []struct {
			Matcher string `json:"matcher"`
		} `json:"PreToolUse"`
	} `json:"hooks"`
}

func (s Settings) hasSandbox() bool { return s.Sandbox != nil && s.Sandbox.Enabled }

// limit names something that keeps the Bash tool from running every command.
// It returns "" if there is nothing.
func (s Settings) limit() string {
	if s.hasSandbox() {
		return "a sandbox"
	}
	// Rules for files also apply to the files that a command names.
	if rule := s.ruleFor("Bash", "Read", "Edit", "Write"); rule != "" {
		return rule
	}
	if s.Permissions.BlockReads {
		return "blockReadsOutsideWorkingDirectories"
	}
	if hook := s.hookFor("Bash"); hook != "" {
		return hook
	}
	if s.allowsEveryCommand() {
		return ""
	}
	for _, rule := range s.Permissions.Allow {
		if isRuleFor(rule, "Bash") {
			return fmt.Sprintf("a list of allowed commands, such as %s", rule)
		}
	}
	return ""
}

func (s Settings) allowsEveryCommand() bool {
	return slices.Contains(s.Permissions.Allow, "Bash") || slices.Contains(s.Permissions.Allow, "Bash(*)")
}

// isRuleFor reports whether a rule such as Bash(rm *) is about one of the tools.
// The name in a rule may have wildcards.
func isRuleFor(rule string, tools ...string) bool {
	name, _, _ := strings.Cut(rule, "(")
	return slices.ContainsFunc(tools, func(tool string) bool {
		matched, _ := path.Match(strings.TrimSpace(name), tool) // a malformed name is no tool's
		return matched
	})
}

// matchesTool reports whether a hook's matcher covers a tool. One that Go cannot compile
// is assumed to.
func matchesTool(matcher, tool string) bool {
	pattern, err := regexp.Compile(matcher)
	return err != nil || pattern.MatchString(tool) || strings.Contains(matcher, tool)
}

// HasRules reports whether the user has said anything about what Bash may run,
// in the merged settings or on Claude Code's command line. It is for a process
// that Claude Code started.
func HasRules(merged Settings) bool {
	sources := append(harnessFlags(), source{settings: merged})
	return slices.ContainsFunc(sources, func(s source) bool {
		return s.limit() != "" || s.settings.allowsEveryCommand()
	})
}
