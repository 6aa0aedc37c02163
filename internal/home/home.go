// Package home knows where everything is in jobcar's state directory, the home,
// and how to write files there durably.
//
//	format                        the layout's version
//	size.cache                    the latest measurement of the home's size
//	broker/                       the embedded broker: port, password hashes, JetStream store
//	sessions/NAME-HASH/           one sidecar and its keeper: settings, job store
//	sessions/NAME-HASH/jobs/      output and artifacts, by job id
//	sessions/NAME-HASH/bases/     packs of repositories, which jobs with checkouts share
//	sessions/NAME-HASH/spawners/  the keeper's spawners: locks, sockets and logs
//	retired/                      a session's directory, while it is being removed
//
// Only the user who owns a home can read the state in it.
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

// Environment variables that tell a process which home and session it belongs to.
const (
	Variable        = "JOBCAR_HOME"
	SessionVariable = "JOBCAR_SESSION"
	ParentVariable  = "JOBCAR_PARENT"
	RunnerVariable  = "JOBCAR_RUNNER"
)

// WorkspaceDir is the place in a session's directory where jobs from the bus run by default.
const WorkspaceDir = "workspace"

// GroupsDir is the place in a session's directory for the plans of its groups.
const GroupsDir = "groups"

// StreamDamage is a file, in the directory of a session or of the broker, that
// describes the latest damage found in the streams.
const StreamDamage = "streams.damaged"

// Home is the absolute path of a home.
type Home string

// Locate returns the home at dir, or the user's default home if dir is empty. It does not access the disk.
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

// Prepare creates the home if need be. It checks that the home is private and that
// this version knows its layout. It never changes the mode of the home folder itself.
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
		return h.initialize(path)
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

// initialize turns a folder into a home, by writing its format file.
func (h Home) initialize(formatFile string) error {
	if err := h.checkUnused(); err != nil {
		return err
	}
	// If a home at this path was just removed, its services must exit before they write into the new one.
	for _, orphan := range service.Orphans(string(h)) {
		orphan.Recheck()
	}
	return WriteFile(formatFile, fmt.Appendln(nil, layoutVersion))
}

// Broker returns the slot of the embedded broker.
func (h Home) Broker() service.Slot {
	return service.Slot{Dir: filepath.Join(string(h), brokerDir), Role: service.Broker}
}

// Session returns the directory of the named session. The hash keeps "Alice" and
// "alice" apart on a file system that ignores case.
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
	// The name file is written last, because it marks the directory as complete.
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
	// With a cancelled context, Lock takes a free lock but does not wait for a held one.
	noWait, cancel := context.WithCancel(context.Background())
	cancel()
	for _, lock := range []string{"launch", "lock"} {
		held, busy := service.Lock(noWait, s.Sidecar().Path(lock))
		if busy != nil {
			return nil // it is in use again
		}
		defer func() { _ = held.Close() }()
	}
	// Move it before removing it, so that a crash cannot leave a session with half of its store.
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

// Spawner returns the slot of the session's spawner for one procstate.Key.
func (s Session) Spawner(key string) service.Slot {
	return service.Slot{Dir: s.File("spawners/" + key), Role: service.Spawner}
}

// File returns the path of one of the session's own files.
func (s Session) File(name string) string { return string(s) + "/" + name }

// Jobs returns the directory of every job's files.
func (s Session) Jobs() string { return s.File("jobs") }
