package keeper

import (
	"cmp"
	"syscall"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/screen"
)

// rememberedInputs is how many inputs at least are known when they come again.
const rememberedInputs = 4096

// inputLog remembers the latest inputs that were carried out. They outlive their
// job, whose end may be just what they caused.
type inputLog struct{ recent, older map[inputKey]int64 }

type inputKey struct{ job, key string }

func (l *inputLog) find(key inputKey) (offset int64, found bool) {
	if offset, found = l.recent[key]; !found {
		offset, found = l.older[key]
	}
	return offset, found
}

func (l *inputLog) add(key inputKey, offset int64) {
	if l.recent == nil || len(l.recent) == rememberedInputs {
		l.recent, l.older = map[inputKey]int64{}, l.recent
	}
	l.recent[key] = offset
}

// input carries out in, once for each key, and never waits for the job. The
// caller holds the lock.
func (k *keeper) input(in Input) (a answer) {
	key := inputKey{in.ID, in.Key}
	j := k.jobs[in.ID]
	offset, repeat := k.inputs.find(key)
	var err error
	switch {
	case repeat:
	case j == nil:
		err = codec.InvalidArgument.Errorf("it has ended, and takes no more input")
	default:
		offset = j.output.size.Load()
		if err = j.take(in); err == nil && in.Key != "" {
			k.inputs.add(key, offset)
		}
	}
	a.Offset = offset
	if err != nil {
		a.Error = codec.AsError(err)
	}
	return a
}

func (j *job) beginInput(streams stdio) {
	j.keeper.mu.Lock()
	defer j.keeper.mu.Unlock()
	j.feeder = startFeeder(streams.feed, streams.script, j.spawn.PTY)
	if j.spawn.PTY {
		_ = resize(streams.feed, j.window) // a terminal without a size still works
	}
}

func (j *job) endInput() {
	if j.feeder != nil { // which only this goroutine sets
		j.feeder.close()
	}
}

// take is called under the keeper's lock.
func (j *job) take(in Input) error {
	if j.report.Process.PID == 0 {
		return codec.Unavailable.Errorf("it has no process just now, as it is about to be started")
	}
	if in.Window != (Window{}) || in.EOF || len(in.Data) > 0 {
		if j.feeder == nil {
			return codec.InvalidArgument.Errorf("its stdin has been closed")
		}
		j.window = cmp.Or(in.Window, j.window)
		if in.Window != (Window{}) {
			before := j.output.size.Load()
			if err := resize(j.feeder.file, in.Window); err != nil {
				return err
			}
			j.report.Resizes = screen.AddResize(j.report.Resizes, screen.Resize{Offset: before, Rows: int(in.Window.Rows), Cols: int(in.Window.Cols)})
		}
		if err := j.feeder.add(in.Data, in.EOF); err != nil {
			return err
		}
	}
	if root := j.report.Process; in.Signal != 0 && root.Alive() {
		// A daemon that has gone into the background may not lead its group.
		if group, err := syscall.Getpgid(root.PID); err == nil {
			_ = syscall.Kill(-group, in.Signal) // it may have exited since
		}
	}
	return nil
}
