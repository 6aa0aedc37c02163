package runner

import (
	"errors"
	"os"
	"time"

	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/internal/store"
)

// eachDormant visits the other sessions of the home whose sidecars are not running.
func (r *Runner) eachDormant(visit func(shelf)) {
	for _, dir := range r.cfg.Home.Sessions() {
		_, served := dir.Sidecar().Holder()
		if _, err := os.Stat(dir.File(store.JournalFile)); served || err != nil || r.life.Err() != nil {
			continue
		}
		// The store's own lock makes a sidecar that starts now wait its turn.
		if theirs, err := store.Open(dir, time.Millisecond, r.cfg.Log); err == nil {
			visit(shelf{dir, theirs})
			_ = theirs.Close() // it has logged what went wrong
		}
	}
}

// tidyDormant clears up after the sessions that may never come back. A harness
// leaves one for each conversation, and together they would fill the home.
func (r *Runner) tidyDormant() {
	r.eachDormant(func(s shelf) {
		r.sweep(s)
		if s.store.NeedsScrub() {
			if err := s.scrub(); err != nil {
				r.cfg.Log.Warn("cannot erase the traces of removed jobs", "dir", s.dir, "error", err)
			}
		}
		if s.abandoned(r.cfg.Settings.DeadRetention) {
			if err := r.cfg.Home.RemoveSession(s.dir); err != nil {
				r.cfg.Log.Warn("cannot remove an unused session's directory", "dir", s.dir, "error", err)
			}
		}
	})
}

// abandoned reports whether the session has not been served for so long, and its
// directory has nothing that a new one would lack.
func (s shelf) abandoned(unused time.Duration) bool {
	left, unknown := os.Stat(s.dir.Sidecar().Path("lock"))
	remembered, unreadable := settings.Remembered(s.dir)
	workspace, _ := os.ReadDir(s.dir.File(home.WorkspaceDir)) // most have none
	_, kept := s.dir.Keeper().Holder()
	return errors.Join(unknown, unreadable) == nil && time.Since(left.ModTime()) > unused &&
		len(remembered)+len(workspace) == 0 && !kept && s.store.Empty()
}
