package job

import (
	"github.com/jobcar/jobcar/internal/screen"
)

// Describe makes a description for a job that was given none.
func Describe(command string, args []string) string {
	const maxChars = 80
	return screen.Head(screen.Line(Script(command, args)), maxChars)
}
