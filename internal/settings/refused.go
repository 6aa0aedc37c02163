package settings

import (
	"errors"
	"io/fs"
	"os"

	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
)

// refusedFile has the settings with which a sidecar last failed to start on another server.
// Only `doctor` reads it.
const refusedFile = "refused.json"

// NoteAttempt records how an attempt to serve a session with g has ended, and returns its error.
func (g Given) NoteAttempt(dir home.Session, failure error) error {
	if s, err := g.Resolve(); failure != nil && err == nil && !s.Embedded() {
		_ = home.WriteFile(dir.File(refusedFile), marshal.JSON.Encode(file{fileVersion, g})) // the failure is what matters
		return failure
	}
	if err := os.Remove(dir.File(refusedFile)); failure == nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return failure
}

// LoadRefused returns the settings of the last attempt to serve a session, if that failed.
func LoadRefused(dir home.Session) (Given, error) { return load(dir.File(refusedFile)) }
