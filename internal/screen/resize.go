package screen

import "slices"

// The size of a job's terminal until it is resized. It is wide, so that
// programs which wrap their output seldom do.
const (
	DefaultRows = 40
	DefaultCols = 120
)

// Resize is a change in the size of a job's terminal.
type Resize struct {
	Offset int64 `json:"offset"` // the size of the job's output at the time
	Rows   int   `json:"rows"`
	Cols   int   `json:"cols"`
}

// AddResize returns a new list of the latest resizes, which ends with next.
func AddResize(earlier []Resize, next Resize) []Resize {
	const maxResizes = 32
	if last := len(earlier) - 1; last >= 0 && earlier[last].Offset == next.Offset {
		earlier = earlier[:last] // nothing was drawn at that size
	}
	earlier = earlier[max(0, len(earlier)-maxResizes+1):]
	return append(slices.Clone(earlier), next)
}
