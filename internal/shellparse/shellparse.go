// Package shellparse lists the commands in a bash script, for the opencode plugin,
// which has no shell parser of its own.
package shellparse

import (
	"fmt"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// SimpleCommand is one of the commands that a shell script would run.
type SimpleCommand struct {
	// Texts are the ways in which a rule may see it: without its redirections, and with them.
	Texts []string `json:"texts"`
	// Words are its name and arguments as they were written, quotes included.
	Words []string `json:"words"`
}

// SimpleCommands lists every command of a bash script, also those inside
// substitutions, loops and functions. opencode's rules apply to each by itself.
func SimpleCommands(script string) ([]SimpleCommand, error) {
	// To bash a carriage return is part of a word, but the parser would take it for a space.
	plain := strings.ReplaceAll(script, "\r", "_")
	file, err := syntax.NewParser(syntax.Variant(syntax.LangBash)).Parse(strings.NewReader(plain), "")
	if err != nil {
		return nil, err
	}
	commands := []SimpleCommand{}
	for node := range syntax.Preorder(file) {
		switch node := node.(type) {
		case *syntax.Stmt:
			if words := wordsOf(script, node.Cmd); len(words) > 0 {
				commands = append(commands, SimpleCommand{Texts: textsOf(script, node), Words: words})
			}
		case *syntax.ExtGlob: // the parser does not look inside one
			if strings.ContainsAny(node.Pattern.Value, "(`") {
				return nil, fmt.Errorf("%s: the pattern %.64q may hold a command", node.Pos(), node.Pattern.Value)
			}
		}
	}
	return commands, nil
}

// wordsOf returns nothing for a command that runs no program of its own, such as a loop.
func wordsOf(script string, command syntax.Command) (words []string) {
	switch command := command.(type) {
	case *syntax.CallExpr:
		for _, word := range command.Args {
			words = append(words, source(script, word))
		}
	case *syntax.TimeClause, *syntax.CoprocClause, *syntax.LetClause:
		// To opencode, these keywords are the names of commands.
		words = strings.Fields(source(script, command))
	}
	return words
}

func textsOf(script string, statement *syntax.Stmt) []string {
	start := statement.Cmd.Pos().Offset()
	end := statement.Cmd.End().Offset()
	for _, redirection := range statement.Redirs {
		start = min(start, redirection.Pos().Offset())
		end = max(end, redirection.End().Offset())
	}
	return slices.Compact([]string{source(script, statement.Cmd), excerpt(script, start, end)})
}

func source(script string, node syntax.Node) string {
	return excerpt(script, node.Pos().Offset(), node.End().Offset())
}

// excerpt keeps within the script. The parser works out some ends from a length, and may overshoot.
func excerpt(script string, start, end uint) string {
	end = min(end, uint(len(script)))
	return strings.TrimSpace(script[min(start, end):end])
}
