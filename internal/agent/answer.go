package agent

import "strings"

// The owner's answers to an agent's question.
const (
	Allow = "allow"
	Deny  = "deny"
)

// AnswerIn returns Allow or Deny if a message is that word, and otherwise "".
func AnswerIn(message string) string {
	word := strings.ToLower(strings.Trim(message, " \t\r\n.!\"'`\ufeff"))
	if word != Allow && word != Deny {
		return ""
	}
	return word
}
