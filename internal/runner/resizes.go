package runner

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"

	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/screen"
)

// The keeper reports a terminal's sizes only once, when its job ends. To show the screen
// before and after that, the sidecar writes them to a file, a line of JSON for each.
const resizesVersion = 1

type resizeEntry struct {
	Version int `json:"version"`
	screen.Resize
}

// RecordResize notes that a job's terminal has changed its size.
func RecordResize(files home.Job, resize screen.Resize) error {
	if err := os.MkdirAll(files.KeptDir(), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(files.Resizes(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	// The newline comes first, so that it also ends an entry that a crash cut short.
	_, err = file.Write(append([]byte("\n"), marshal.JSON.Encode(resizeEntry{resizesVersion, resize})...))
	return errors.Join(err, file.Close())
}

// ParseResizes returns the latest changes of size in a file that RecordResize has written.
func ParseResizes(data []byte) ([]screen.Resize, error) {
	var resizes []screen.Resize
	for line := range bytes.Lines(data) {
		var entry resizeEntry
		if json.Unmarshal(line, &entry) != nil {
			continue
		}
		if err := marshal.CheckVersion("the sizes of a job's terminal", entry.Version, resizesVersion); err != nil {
			return nil, err
		}
		resizes = screen.AddResize(resizes, entry.Resize)
	}
	return resizes, nil
}
