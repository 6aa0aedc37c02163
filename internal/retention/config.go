package retention

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/jobcar/jobcar/internal/background"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/internal/store"
	"github.com/jobcar/jobcar/internal/worktree"
)

// Keeper is the process that runs the jobs. Its journal has their command lines.
type Keeper interface {
	// AwaitCollected returns once it has forgotten the jobs that it was told to.
	AwaitCollected(ctx context.Context)
}

// Streams is the session's part of JetStream.
type Streams interface {
	// Compact gives back the space of what has expired there.
	Compact()
}

// Config is what a Sweeper and a Disk work on.
type Config struct {
	Home     home.Home
	Dir      home.Session
	Store    *store.Store
	Settings *settings.Settings
	Keeper   Keeper
	Streams  Streams
	Bases    *worktree.Bases
	// Stored is told of the session's removed records, if it is not nil.
	Stored *Stored
	Tasks  *background.Group
	Log    *slog.Logger
}

func (c *Config) own() sessionStore { return sessionStore{c.Dir, c.Store, c.Stored, c.Bases} }

// scrubOwn removes what removed jobs have left in the store's files and the keeper's.
func (c *Config) scrubOwn() error {
	const timeout = 2 * time.Second // a keeper that is suspended does its part when it wakes
	ctx, cancel := context.WithTimeout(c.Tasks.Context(), timeout)
	defer cancel()
	c.Keeper.AwaitCollected(ctx)
	return c.own().scrub()
}

// eachInactive visits the other sessions of the home whose sidecars are not running.
func (c *Config) eachInactive(visit func(sessionStore)) {
	for _, dir := range c.Home.Sessions() {
		_, served := dir.Sidecar().Holder()
		_, err := os.Stat(dir.File(store.JournalFile))
		if served || err != nil || c.Tasks.Context().Err() != nil {
			continue
		}
		// The store's own lock makes a sidecar that starts now wait its turn.
		theirs, err := store.Open(dir, time.Millisecond, c.Log)
		if err != nil {
			continue
		}
		visit(sessionStore{dir: dir, store: theirs, bases: worktree.OpenBases(dir)})
		_ = theirs.Close() // it has logged what went wrong
	}
}
