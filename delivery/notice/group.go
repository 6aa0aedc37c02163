package notice

import (
	"fmt"

	"github.com/jobcar/jobcar/codec"
)

// GroupLine gives a group's counts, and says how to get the results that are not in the batch.
func GroupLine(g codec.GroupReport) string {
	name := inline(g.Group)
	line := fmt.Sprintf("Group %s is done: %d completed, %d failed, %d cancelled, of %d.", name, g.Completed, g.Failed, g.Cancelled, g.Total)
	if g.Remaining > 0 {
		line += fmt.Sprintf(" Failures come first; get the other %d with `jobcar group wait %s`.", g.Remaining, name)
	}
	return line
}

// CostOfGroup returns the most room that a group's line and counts take in a batch.
func CostOfGroup(g codec.GroupStatus) Cost {
	line := "\n" + GroupLine(codec.GroupReport{GroupStatus: g, Remaining: g.Total})
	return Cost{Bytes: 2 * len(line), Chars: length(line)}
}
