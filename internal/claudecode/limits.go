package claudecode

import (
	"slices"
	"strings"
)

// Limits says which of Claude Code's tools have limits that jobcar cannot apply to everything
// itself. Each is a description, or "" if there is none.
type Limits struct {
	// Read, Edit and Run are limits on reading, editing and running commands. They do not
	// hold inside a coding agent.
	Read string `json:"read"`
	Edit string `json:"edit"`
	Run  string `json:"run"`
	// ReadHook and EditHook are hooks, which see only real calls of those tools.
	ReadHook string `json:"read_hook"`
	EditHook string `json:"edit_hook"`
	// ReadWords has the literal parts of each deny or ask rule for Read. A rule cannot match a
	// path that lacks one of its parts, which spares Claude Code from judging most files of a large tree.
	ReadWords [][]string `json:"read_words"`
}

// LimitsOf returns the limits in the merged settings and on Claude Code's command line. It is
// for a process that Claude Code started. A sandbox is not among them, since it encloses an agent too.
func LimitsOf(merged Settings) Limits {
	limits := Limits{ReadWords: [][]string{}}
	note := func(field *string, limit string) {
		if *field == "" {
			*field = limit
		}
	}
	for _, from := range append(harnessFlags(), source{settings: merged}) {
		s := from.settings
		s.Sandbox = nil
		from.settings = s
		note(&limits.Run, from.limit())
		note(&limits.ReadHook, s.hookFor("Read"))
		note(&limits.EditHook, s.hookFor("Edit", "Write"))
		note(&limits.Read, s.ruleFor("Read"))
		note(&limits.Edit, s.ruleFor("Edit", "Write"))
		if s.Permissions.BlockReads {
			note(&limits.Read, "blockReadsOutsideWorkingDirectories")
		}
		if from.err != nil {
			note(&limits.Read, from.limit())
			limits.ReadWords = append(limits.ReadWords, []string{}) // it may have any rule
		}
		for _, rule := range slices.Concat(s.Permissions.Deny, s.Permissions.Ask) {
			if isRuleFor(rule, "Read") {
				limits.ReadWords = append(limits.ReadWords, literalWords(rule))
			}
		}
	}
	note(&limits.Read, limits.ReadHook)
	note(&limits.Edit, limits.EditHook)
	return limits
}

var plainWord = lazyRegexp(`\.?[a-z0-9_-][a-z0-9_.-]*`)

// literalWords returns words, in lower case, that are in every path which a rule such as
// Read(./keys/*.pem) matches. It returns none for a pattern that has more than plain wildcards.
func literalWords(rule string) []string {
	_, pattern, _ := strings.Cut(strings.ToLower(rule), "(")
	pattern = strings.TrimSuffix(strings.TrimSpace(pattern), ")")
	if strings.ContainsAny(pattern, `[{(\$!:`) || strings.Contains(pattern, "..") {
		return []string{}
	}
	return append([]string{}, plainWord().FindAllString(pattern, -1)...)
}

// ruleFor names a deny or ask rule for one of the tools, or returns "".
func (s Settings) ruleFor(tools ...string) string {
	for _, rule := range slices.Concat(s.Permissions.Deny, s.Permissions.Ask) {
		if isRuleFor(rule, tools...) {
			return "the rule " + rule
		}
	}
	return ""
}

// hookFor names a hook that can stop one of the tools, or returns "".
func (s Settings) hookFor(tools ...string) string {
	for _, group := range s.Hooks.PreToolUse {
		for _, tool := range tools {
			if matchesTool(group.Matcher, tool) {
				return "a PreToolUse hook for " + tool
			}
		}
	}
	return ""
}
