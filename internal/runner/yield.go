package runner

import (
	"errors"
	"io/fs"
	"os"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/store"
)

const yieldVersion = 1

// Yield is a session's latest yield. It is kept with the runner, so that a task
// can end with it while the bus is down.
type Yield struct {
	Version int              `json:"v"`
	Epoch   uint64           `json:"epoch"`
	State   codec.YieldState `json:"state"`
	Data    codec.RawJSON    `json:"data"`
}

// answer returns the data if it is the task's structured output, or else nil.
func (y Yield) answer() []byte {
	if y.State != codec.Final || y.Data == "" {
		return nil
	}
	return []byte(y.Data)
}

func (r *Runner) yieldFile(session string) string {
	if session == r.cfg.Name {
		return r.dir.File(home.YieldFile)
	}
	return r.dir.Job(session).Scratch(home.YieldFile)
}

// LastYield returns the latest yield of the runner's session, or of a job's.
func (r *Runner) LastYield(session string) (y Yield) {
	data, err := os.ReadFile(r.yieldFile(session))
	if err == nil {
		err = marshal.UnpackVersioned(r.yieldFile(session), yieldVersion, data, &y)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		r.cfg.Log.Error("cannot read a yield", "error", err)
	}
	return y
}

// SetYield replaces it. If that fails, the old one no longer counts.
func (r *Runner) SetYield(session string, y Yield) error {
	y.Version = yieldVersion
	err := home.WriteFile(r.yieldFile(session), marshal.Pack(y))
	if err != nil {
		_ = os.Remove(r.yieldFile(session))
	}
	return err
}

// SetHosted records whether a job's own session is open, and so has to be closed.
func (r *Runner) SetHosted(id string, hosted bool) error {
	_, err := r.store.Update(id, nil, func(rec *store.Record) bool {
		rec.Hosted = hosted
		return true
	})
	r.toSync.Notify()
	return err
}
