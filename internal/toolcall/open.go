package toolcall

import (
	"errors"
	"os"
	"slices"

	"github.com/jobcar/jobcar/internal/nofollow"
)

var errNotJudged = errors.New("it appeared or moved after the files were checked; try again")

// Open opens one of the files that the call was allowed to read, and no other. A running
// job could add a file or swap a link between the check and the read. The call must be compact.
func (c *Call) Open(path string) (*os.File, error) {
	target := RealPath(path)
	if _, judged := slices.BinarySearch(c.Reads, target); !judged {
		return nil, errNotJudged
	}
	return nofollow.Open(target)
}
