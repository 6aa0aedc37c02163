package codex

import (
	"path/filepath"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// script is a shell command line, taken apart for the rules.
type script struct {
	// commands are its simple commands, each as its literal words.
	commands [][]string
	// wrapped are the commands that those run through sudo, env, trap or a shell.
	wrapped [][]string
	// plain says that it is only literal words, joined by &&, ||, ; or |. Codex
	// lets a rule allow no other kind.
	plain bool
	// tooDeep says that there are more wrappers within wrappers than Codex follows.
	tooDeep bool
}

func parseScript(text string) script {
	var s script
	s.commands, s.plain = simpleCommands(text)
	const maxWrappers = 8
	level := s.commands
	for depth := 0; len(level) > 0; depth++ {
		if depth > maxWrappers {
			s.tooDeep = true
			break
		}
		var next [][]string
		for _, words := range level {
			next = append(next, unwrap(words)...)
		}
		s.wrapped = append(s.wrapped, next...)
		level = next
	}
	return s
}

// Bounds on a script that is parsed, since the parser recurses.
const (
	maxBrackets    = 10_000
	maxScriptBytes = 256 << 10
)

func simpleCommands(text string) (commands [][]string, plain bool) {
	if len(text) > maxScriptBytes || strings.Count(text, "(")+strings.Count(text, "{") > maxBrackets {
		return roughCommands(text), false
	}
	file, err := syntax.NewParser(syntax.KeepComments(true)).Parse(strings.NewReader(text), "")
	if err != nil { // a shell may still run a part of it
		return roughCommands(text), false
	}
	plain = !strings.ContainsAny(text, "\\\r")
	for node := range syntax.Preorder(file) {
		plain = plain && isPlain(node)
		if call, isCall := node.(*syntax.CallExpr); isCall {
			if words := literalWords(call.Args); len(words) > 0 {
				commands = append(commands, words)
			}
		}
	}
	return commands, plain && len(commands) > 0
}

// roughCommands splits text at everything that could end a command.
func roughCommands(text string) (commands [][]string) {
	text = strings.NewReplacer(`"`, "", "'", "", `\`, "").Replace(text)
	for part := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(";&|(){}`\n", r) }) {
		words := strings.Fields(part)
		for len(words) > 0 && syntax.IsKeyword(words[0]) {
			words = words[1:]
		}
		if len(words) > 0 {
			commands = append(commands, words)
		}
	}
	return commands
}

func isPlain(node syntax.Node) bool {
	switch node := node.(type) {
	case *syntax.File, *syntax.Lit:
		return true
	case *syntax.CallExpr: // the program's name must have no quotes
		return len(node.Args) > 0 && node.Args[0].Lit() != ""
	case *syntax.Stmt:
		return !node.Negated && !node.Background && !node.Coprocess
	case *syntax.BinaryCmd:
		return node.Op != syntax.PipeAll
	case *syntax.SglQuoted:
		return !node.Dollar
	case *syntax.DblQuoted:
		return !node.Dollar && !slices.ContainsFunc(node.Parts, func(part syntax.WordPart) bool { return containsAny(part, "$") })
	case *syntax.Word:
		expands := slices.ContainsFunc(node.Parts, func(part syntax.WordPart) bool { return containsAny(part, "*?[]{}~^#$!") })
		return !expands && !strings.HasPrefix(node.Lit(), "=")
	}
	return false
}

// containsAny reports whether part is literal text with any of these characters.
func containsAny(part syntax.WordPart, chars string) bool {
	literal, isLiteral := part.(*syntax.Lit)
	return isLiteral && strings.ContainsAny(literal.Value, chars)
}

// literalWords leaves out the words whose value is known only as they run. It
// returns none if the program is such a word.
func literalWords(args []*syntax.Word) (words []string) {
	for i, arg := range args {
		if word, known := literalText(arg.Parts, false); known {
			words = append(words, word)
		} else if i == 0 {
			return nil
		}
	}
	return words
}

func literalText(parts []syntax.WordPart, quoted bool) (string, bool) {
	var text strings.Builder
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			text.WriteString(unescape(part.Value, quoted))
		case *syntax.SglQuoted:
			text.WriteString(part.Value)
		case *syntax.DblQuoted:
			inner, known := literalText(part.Parts, true)
			if !known {
				return "", false
			}
			text.WriteString(inner)
		default:
			return "", false
		}
	}
	return text.String(), true
}

// unescape removes the backslashes that a shell would.
func unescape(text string, quoted bool) string {
	var plain strings.Builder
	for i := 0; i < len(text); i++ {
		if text[i] == '\\' && i+1 < len(text) && (!quoted || strings.IndexByte("$`\"\\", text[i+1]) >= 0) {
			i++
		}
		plain.WriteByte(text[i])
	}
	return plain.String()
}

// unwrap returns the commands that a wrapper runs.
func unwrap(words []string) [][]string {
	operand := slices.IndexFunc(words[1:], func(word string) bool { return !strings.HasPrefix(word, "-") })
	if operand < 0 {
		return nil
	}
	operands := words[1+operand:]
	switch filepath.Base(words[0]) {
	case "sudo", "env":
		program := slices.IndexFunc(operands, func(word string) bool { return !strings.HasPrefix(word, "-") && !strings.Contains(word, "=") })
		if program >= 0 {
			return [][]string{operands[program:]}
		}
	case "trap", "sh", "bash", "zsh":
		commands, _ := simpleCommands(operands[0])
		return commands
	}
	return nil
}

// isForcedRemove reports whether a command is the one that Codex treats as dangerous without any rule.
func isForcedRemove(words []string) bool {
	return filepath.Base(words[0]) == "rm" && slices.ContainsFunc(words[1:], func(word string) bool {
		if long, isLong := strings.CutPrefix(word, "--"); isLong {
			return long != "" && strings.HasPrefix("force", long)
		}
		return strings.HasPrefix(word, "-") && strings.Contains(word, "f")
	})
}
