// Package home lays out jobcar's directory.
//
//	format                      the layout's version
//	broker/                     the embedded broker: port, hashes of passwords, JetStream store
//	sessions/NAME-HASH/         one sidecar and its keeper: settings, job store
//	sessions/NAME-HASH/jobs/    output and artifacts, by job id
package home

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/confine"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/service"
)

const layoutVersion = 1

// Variables that tell a process which sidecar is its own.
const (
	Variable        = "JOBCAR_HOME"
	SessionVariable = "JOBCAR_SESSION"
	ParentVariable  = "JOBCAR_PARENT"
	RunnerVariable  = "JOBCAR_RUNNER"
)

// WorkspaceDir is the place in a session's directory where jobs from the bus run by default.
const WorkspaceDir = "workspace"

// Home is the absolute path of a home.
type Home string

// Locate returns the home at dir, or else the user's. It touches nothing.
func Locate(dir string) (Home, error) {
	if dir == "" {
		dir = os.Getenv(Variable)
	}
	if state := os.Getenv("XDG_STATE_HOME"); dir == "" && filepath.IsAbs(state) {
		dir = filepath.Join(state, "jobcar")
	}
	if dir == "" {
		user, err := os.UserHomeDir()
		if err != nil {
			return "", codec.InvalidArgument.Errorf("%v; name a home with --home", err)
		}
		dir = filepath.Join(user, stateDir, "jobcar")
	}
	dir, err := filepath.Abs(dir)
	return Home(dir), err
}

// Prepare creates the home if need be, and makes sure that its state is private
// and of a layout that this version knows. It leaves the mode of an existing folder alone.
func (h Home) Prepare() error { return confine.Explain(h.prepare()) }

func (h Home) prepare() error {
	if err := MakeDir(string(h)); errors.Is(err, syscall.EROFS) || errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("cannot use the home: %w", err)
	} else if err != nil {
		return codec.InvalidArgument.Errorf("cannot use the home: %v", err)
	}
	if err := h.checkOwner(); err != nil {
		return err
	}
	path := filepath.Join(string(h), "format")
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return h.establish(path)
	} else if err != nil {
		return err
	}
	if len(bytes.Trim(text, "\x00")) == 0 { // as a power cut can leave it
		return errors.Join(h.keepPrivate(), WriteFile(path, fmt.Appendln(nil, layoutVersion)))
	}
	found, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return fmt.Errorf("%s is damaged: it should hold a version number", path)
	}
	if err := marshal.CheckVersion("the home "+string(h), found, layoutVersion); err != nil {
		return err
	}
	return h.keepPrivate()
}

// establish makes a home of a folder that is none yet.
func (h Home) establish(formatFile string) error {
	if err := h.checkUnused(); err != nil {
		return err
	}
	// The services of a home that was just removed must not write into this one.
	for _, stray := range service.Orphans(string(h)) {
		stray.Alert()
	}
	return WriteFile(formatFile, fmt.Appendln(nil, layoutVersion))
}

// Size returns the bytes of jobcar's state. It visits every file, until ctx ends.
func (h Home) Size(ctx context.Context) (total int64) {
	add := func(_ string, entry fs.DirEntry, _ error) error {
		switch {
		case ctx.Err() != nil:
			return fs.SkipAll
		case entry == nil: // files come and go meanwhile
		case entry.IsDir() && entry.Name() == WorkspaceDir:
			return fs.SkipDir // what jobs put there is not jobcar's to count
		default:
			if stat, err := entry.Info(); err == nil {
				total += stat.Size()
			}
		}
		return nil
	}
	for _, name := range ownDirs {
		_ = filepath.WalkDir(filepath.Join(string(h), name)+"/", add) // add returns no error
	}
	return total
}

// MinFreeBytes is the room on the disk below which no job is started, since its
// result might find none.
const MinFreeBytes = 1 << 20

// Free returns the bytes left on the home's disk.
func (h Home) Free() (int64, error) {
	var volume syscall.Statfs_t
	err := syscall.Statfs(string(h), &volume)
	return int64(volume.Bavail * uint64(volume.Bsize)), err
}

// Broker returns the slot of the embedded broker.
func (h Home) Broker() service.Slot {
	return service.Slot{Dir: filepath.Join(string(h), brokerDir), Role: service.Broker}
}

// Session returns the directory of the named session. The hash keeps Alice and
// alice apart on a file system that ignores case.
func (h Home) Session(name string) Session {
	sum := sha256.Sum256([]byte(name))
	return Session(filepath.Join(string(h), sessionsDir, fmt.Sprintf("%.24s-%x", name, sum[:6])))
}

// Sessions returns the directory of every session that was served here.
func (h Home) Sessions() (all []Session) {
	parent := filepath.Join(string(h), sessionsDir)
	entries, _ := os.ReadDir(parent) // absent until the first session
	for _, entry := range entries {
		if entry.IsDir() {
			all = append(all, Session(filepath.Join(parent, entry.Name())))
		}
	}
	return all
}

// Session is the directory of one sidecar.
type Session string

// Create prepares the home, and in it the named session's directory.
func (h Home) Create(name string) (Session, error) {
	s := h.Session(name)
	if err := h.Prepare(); err != nil || s.Name() == name {
		return s, err
	}
	// The name says that the rest is there, so it comes last.
	err := MakeDir(s.Jobs())
	if err == nil {
		err = errors.Join(Sync(filepath.Dir(string(s))), Sync(string(h)))
	}
	if err == nil {
		err = WriteFile(s.File("name"), []byte(name))
	}
	return s, confine.Explain(err)
}

// RemoveSession removes a session's directory, unless a sidecar is starting there.
func (h Home) RemoveSession(s Session) error {
	atOnce, cancel := context.WithCancel(context.Background())
	cancel()
	for _, lock := range []string{"launch", "lock"} {
		held, busy := service.Lock(atOnce, s.Sidecar().Path(lock))
		if busy != nil {
			return nil // it is in use again
		}
		defer func() { _ = held.Close() }()
	}
	// Moved first, so that a crash leaves no session with half a store.
	retired := filepath.Join(string(h), retiredDir)
	if err := os.MkdirAll(retired, 0o700); err != nil {
		return err
	}
	if err := os.Rename(string(s), filepath.Join(retired, codec.RandomToken())); err != nil {
		return err
	}
	if err := Sync(filepath.Dir(string(s))); err != nil {
		return err
	}
	return os.RemoveAll(retired)
}

// Name returns the session's name, or "" if it has not been created.
func (s Session) Name() string {
	name, _ := os.ReadFile(s.File("name"))
	return string(name)
}

// Sidecar returns the sidecar's slot.
func (s Session) Sidecar() service.Slot { return service.Slot{Dir: string(s), Role: service.Sidecar} }

// Keeper returns the keeper's slot.
func (s Session) Keeper() service.Slot { return service.Slot{Dir: string(s), Role: service.Keeper} }

// File returns the path of one of the session's own files.
func (s Session) File(name string) string { return string(s) + "/" + name }

// Jobs returns the directory of every job's files.
func (s Session) Jobs() string { return s.File("jobs") }
