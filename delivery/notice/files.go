package notice

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/screen"
)

// Pointers to a job's files. With nothing after the id, FileScheme points to their codec.FileIndex.
const (
	FileScheme = "artifact://"
	// AllFilesSuffix after the id asks for the contents of all, one after another.
	AllFilesSuffix = "?all"
)

// FileNames lists the first few of a job's files with their sizes, and counts the rest.
func FileNames(r codec.Result) string {
	const maxNamed, maxChars = 5, 100
	var names []string
	for _, file := range r.Files[:min(len(r.Files), maxNamed)] {
		names = append(names, fmt.Sprintf("%s (%s)", screen.Head(screen.Line(file.Name), maxChars), humanize.IBytes(uint64(file.Size))))
	}
	switch more := r.CountFiles() - len(names); {
	case more > 0 && len(names) == 0:
		return fmt.Sprintf("%d in all", more)
	case more > 0:
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(names, ", ")
}

// filesLine returns the line about a job's files, unless it has only the images that the message shows.
func filesLine(r codec.Result) []piece {
	if r.CountFiles() <= len(r.Images) {
		return nil
	}
	id := inline(r.JobID)
	return []piece{
		{text: "\nFiles: "},
		{text: inline(FileNames(r)), cuttable: true, oneLine: true},
		{text: "; read " + FileScheme + id + "/NAME, or `jobcar fetch " + id + " --to DIR`"},
	}
}
