package notice

import (
	"fmt"
	"strings"

	"github.com/jobcar/jobcar/codec"
)

// Refusals lists in one line what a coding agent was not allowed to do. It is empty if
// nothing was refused.
func Refusals(r codec.AgentReport) string {
	var parts []string
	for _, refusal := range r.Refused {
		parts = append(parts, fmt.Sprintf("%s: %s (%s)", refusal.Kind, refusal.Title, refusal.Reason))
	}
	if r.MoreRefused > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", r.MoreRefused))
	}
	return inline(strings.Join(parts, "; "))
}

// refusedLine tells the owner why an agent's work may be unfinished.
func refusedLine(r codec.Result) []piece {
	if len(r.Refused) == 0 {
		return nil
	}
	return []piece{{text: "\nPermission refused: "}, {text: Refusals(r.AgentReport), cuttable: true, oneLine: true}}
}
