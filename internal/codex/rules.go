package codex

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/sync/errgroup"
)

// The decisions of a rule.
const (
	allow     = "allow"
	prompt    = "prompt"
	forbidden = "forbidden"
)

// match is a rule that applies to a command.
type match struct {
	Prefix        []string `json:"matchedPrefix"`
	Decision      string   `json:"decision"`
	Justification string   `json:"justification"`
}

func (m match) String() string {
	text := fmt.Sprintf("`%.200s`", strings.Join(m.Prefix, " "))
	if m.Justification != "" {
		text += " (" + m.Justification + ")"
	}
	return text
}

// withDecision returns the first of some matches that has a decision.
func withDecision(matches []match, decision string) (match, bool) {
	at := slices.IndexFunc(matches, func(m match) bool { return m.Decision == decision })
	if at < 0 {
		return match{}, false
	}
	return matches[at], true
}

// maxChecked bounds the different commands in one script, since each takes a process to check.
const maxChecked = 500

// checkRules returns the rules that match each command.
func (p Process) checkRules(ctx context.Context, files []string, commands [][]string) ([][]match, error) {
	matches := make([][]match, len(commands))
	if len(files) == 0 {
		return matches, nil
	}
	first := make([]int, len(commands)) // where the same command first occurs
	seen := map[string]int{}
	for i, words := range commands {
		key := strings.Join(words, "\x00")
		if _, found := seen[key]; !found {
			seen[key] = i
		}
		first[i] = seen[key]
	}
	if len(seen) > maxChecked {
		return nil, fmt.Errorf("it has %d different commands, and the limit is %d", len(seen), maxChecked)
	}
	checks, ctx := errgroup.WithContext(ctx)
	checks.SetLimit(4)
	for _, i := range seen {
		checks.Go(func() (err error) {
			matches[i], err = p.checkCommand(ctx, files, commands[i])
			return err
		})
	}
	err := checks.Wait()
	for i := range matches {
		matches[i] = matches[first[i]]
	}
	return matches, err
}

func (p Process) checkCommand(ctx context.Context, files, words []string) (matches []match, err error) {
	args := []string{"execpolicy", "check", "--resolve-host-executables"}
	for _, file := range files {
		args = append(args, "--rules", file)
	}
	stdout, err := output(p.command(ctx, p.Program, slices.Concat(args, []string{"--"}, words)...))
	var reply struct {
		MatchedRules []struct{ PrefixRuleMatch match }
	}
	if err = cmp.Or(err, json.Unmarshal(stdout, &reply)); err != nil {
		return nil, fmt.Errorf("codex execpolicy check: %w", err)
	}
	for _, rule := range reply.MatchedRules {
		m := rule.PrefixRuleMatch
		if m.Decision != allow && m.Decision != prompt { // this includes any kind of rule that a later Codex adds
			m.Decision = forbidden
		}
		matches = append(matches, m)
	}
	return matches, nil
}

// requirementsFile has an administrator's rules, which no command of Codex reports or checks.
const requirementsFile = "/etc/codex/requirements.toml"

type requiredRule struct {
	Pattern []struct {
		Token string   `toml:"token"`
		AnyOf []string `toml:"any_of"`
	} `toml:"pattern"`
	Decision      string `toml:"decision"`
	Justification string `toml:"justification"`
}

// readRequiredRules reports whether the file exists, and returns its rules.
func readRequiredRules(path string) (rules []requiredRule, found bool, err error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, false, nil
	}
	var requirements struct {
		Rules struct {
			PrefixRules []requiredRule `toml:"prefix_rules"`
		} `toml:"rules"`
	}
	if err = cmp.Or(err, toml.Unmarshal(text, &requirements)); err != nil {
		return nil, true, fmt.Errorf("%s: %w", path, err)
	}
	return requirements.Rules.PrefixRules, true, nil
}

func (r requiredRule) match(words []string) (match, bool) {
	if len(words) < len(r.Pattern) {
		return match{}, false
	}
	for i, token := range r.Pattern {
		choices := append([]string{token.Token}, token.AnyOf...)
		if !slices.Contains(choices, words[i]) && (i > 0 || !slices.Contains(choices, filepath.Base(words[0]))) {
			return match{}, false
		}
	}
	m := match{Prefix: words[:len(r.Pattern)], Decision: forbidden, Justification: r.Justification}
	if r.Decision == prompt { // an administrator's rule never allows
		m.Decision = prompt
	}
	return m, true
}
