package deferred

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
)

const savedVersion = 1

// Start is the request for a job, with its environment and its stdin.
type Start struct {
	protocol.SubmitParams
	// Source is the control.Source by which it came.
	Source int `json:"source"`
}

// savedStart is the file that keeps a Start out of the store.
type savedStart struct {
	Version int   `json:"v"`
	Start   Start `json:"start"`
}

// savedStarts keeps what the attempts of a session's jobs are started from. That is apart
// from the jobs' own files, which are removed between attempts.
//
//	starts/JOB           a savedStart
//	starts/JOB.attached  hard links to the attachments of a job that runs here
type savedStarts struct{ session home.Session }

func (s savedStarts) dir() string                  { return s.session.File("starts") }
func (s savedStarts) file(id string) string        { return filepath.Join(s.dir(), id) }
func (s savedStarts) attachments(id string) string { return s.file(id) + "." + home.AttachedDir }

func (s savedStarts) save(id string, start Start) error {
	err := home.MakeDir(s.dir())
	if err == nil {
		err = linkFiles(s.session.Job(id).Scratch(home.AttachedDir), s.attachments(id))
	}
	if err == nil {
		err = home.WriteFile(s.file(id), marshal.Pack(savedStart{Version: savedVersion, Start: start}))
	}
	if err != nil {
		return fmt.Errorf("cannot record the job: %w", err)
	}
	return nil
}

// restore returns a job's request, and puts its attachments back among its files.
func (s savedStarts) restore(id string) (Start, error) {
	var saved savedStart
	data, err := os.ReadFile(s.file(id))
	if err == nil {
		err = marshal.UnpackVersioned(s.file(id), savedVersion, data, &saved)
	}
	if err == nil {
		err = linkFiles(s.attachments(id), s.session.Job(id).Scratch(home.AttachedDir))
	}
	if err != nil {
		return saved.Start, fmt.Errorf("its parameters cannot be read: %w", err)
	}
	return saved.Start, nil
}

func (s savedStarts) remove(id string) error {
	return errors.Join(os.RemoveAll(s.file(id)), os.RemoveAll(s.attachments(id)))
}

// removeAllBut removes the files that a killed sidecar has left.
func (s savedStarts) removeAllBut(keep map[string]bool) error {
	entries, err := os.ReadDir(s.dir())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if id, _, _ := strings.Cut(entry.Name(), "."); !keep[id] {
			err = errors.Join(err, os.RemoveAll(s.file(entry.Name())))
		}
	}
	return err
}

// linkFiles durably gives each file of one directory, which need not exist, a name in another.
func linkFiles(from, to string) error {
	entries, err := os.ReadDir(from)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		err = home.MakeDir(to)
	}
	if err != nil {
		return err
	}
	for _, entry := range entries {
		err := os.Link(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name()))
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return home.Sync(to)
}
