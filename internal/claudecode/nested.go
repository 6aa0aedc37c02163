package claudecode

import (
	"path"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// runningVerbs are the subcommands of jobcar that run a command, or type into one.
var runningVerbs = []string{"start", "run", "input"}

// HandedToJobcar returns what a Bash command may have jobcar's command line run,
// such as `rm x` for `jobcar start 'rm x'`. Claude Code looks inside `sh -c`
// for denied commands, and knows nothing of jobcar.
//
// Every argument is treated as a possible command, so that no flag need be understood.
// An argument that is not one, such as a description, matches no rule.
func HandedToJobcar(script string) []string {
	found := []string{}
	seen := map[string]bool{script: true}
	for scripts := []string{script}; len(scripts) > 0; scripts = scripts[1:] {
		for _, words := range callsIn(scripts[0]) {
			found = append(found, commandsAmong(words)...)
			for _, word := range words {
				// It may be a script itself, as that of sh -c is.
				if strings.Contains(word, "jobcar") && !seen[word] && len(word) < len(scripts[0]) {
					seen[word] = true
					scripts = append(scripts, word)
				}
			}
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// callsIn returns the words of each command in a script.
func callsIn(script string) (calls [][]string) {
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil { // Claude Code asks about what it cannot parse
		return nil
	}
	for node := range syntax.Preorder(file) {
		if call, isCall := node.(*syntax.CallExpr); isCall {
			var words []string
			for _, word := range call.Args {
				words = append(words, unquote(script, word.Parts, false))
			}
			calls = append(calls, words)
		}
	}
	return calls
}

// commandsAmong returns the possible commands in the words of one call of jobcar.
func commandsAmong(words []string) (commands []string) {
	program := slices.IndexFunc(words, func(word string) bool {
		return path.Base(word) == "jobcar" || strings.HasPrefix(word, "jobcar@") // as in npx jobcar@latest
	})
	if program < 0 {
		return nil
	}
	words = words[program+1:]
	verb := slices.IndexFunc(words, func(word string) bool { return slices.Contains(runningVerbs, word) })
	if verb < 0 {
		return nil
	}
	words = words[verb+1:]

	var texts, args []string
	for i := 0; i < len(words); i++ {
		flag, value, hasValue := strings.Cut(words[i], "=")
		switch {
		case words[i] == "--":
			rest := words[i+1:]
			texts = append(texts, shellescape.QuoteCommand(rest))
			texts = append(texts, rest[:min(1, len(rest))]...)
			i = len(words)
		case flag == "--args" && hasValue:
			args = append(args, value)
		case flag == "--args" && i+1 < len(words):
			i++
			args = append(args, words[i])
		case !strings.HasPrefix(flag, "-"):
			texts = append(texts, words[i])
		case hasValue:
			texts = append(texts, value)
		}
	}
	for _, text := range texts {
		if strings.TrimSpace(text) != "" {
			commands = append(commands, strings.TrimSpace(text+" "+shellescape.QuoteCommand(args)))
		}
	}
	return commands
}

// unquote returns a word as the program gets it, except that expansions stay as they were written.
func unquote(script string, parts []syntax.WordPart, inQuotes bool) string {
	var text strings.Builder
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			text.WriteString(unescape(part.Value, inQuotes))
		case *syntax.SglQuoted:
			text.WriteString(singleQuoted(part))
		case *syntax.DblQuoted:
			text.WriteString(unquote(script, part.Parts, true))
		default:
			end := min(int(part.End().Offset()), len(script))
			text.WriteString(script[min(int(part.Pos().Offset()), end):end])
		}
	}
	return text.String()
}

func singleQuoted(part *syntax.SglQuoted) string {
	text, err := expand.Literal(nil, &syntax.Word{Parts: []syntax.WordPart{part}}) // for the escapes of $'…'
	if err != nil {
		return part.Value
	}
	return text
}

var (
	escape         = lazyRegexp(`(?s)\\(.)`)
	escapeInQuotes = lazyRegexp("\\\\([\"$`\\\\])")
)

func unescape(text string, inQuotes bool) string {
	if inQuotes {
		return escapeInQuotes().ReplaceAllString(text, "$1")
	}
	return escape().ReplaceAllString(text, "$1")
}
