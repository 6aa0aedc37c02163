package screen

import (
	"os"
	"strings"
)

// ShortPath returns a path on one line, with ~ for the user's home directory.
func ShortPath(path string) string {
	home, _ := os.UserHomeDir() // without one, nothing is shortened
	if rest, under := strings.CutPrefix(path+"/", home+"/"); under && home != "" {
		path = strings.TrimSuffix("~/"+rest, "/")
	}
	return Line(path)
}
