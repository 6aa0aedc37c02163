package keeper

import (
	"syscall"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/screen"
)

// rememberedInputs is the least number of recent inputs that are recognised if they are sent again.
const rememberedInputs = 4096

// inputLog remembers the latest inputs that were applied, each with the size of
// the job's output at that time. An entry outlives its job, because the input
// may be what made the job exit, and a retry must still succeed.
type inputLog struct {
	// When recent is full, it replaces older.
	recent, older map[inputKey]int64
}

type inputKey struct{ job, key string }

func (l *inputLog) find(key inputKey) (offset int64, found bool) {
	if offset, found := l.recent[key]; found {
		return offset, true
	}
	offset, found = l.older[key]
	return offset, found
}

func (l *inputLog) add(key inputKey, offset int64) {
	if l.recent == nil || len(l.recent) == rememberedInputs {
		l.older = l.recent
		l.recent = map[inputKey]int64{}
	}
	l.recent[key] = offset
}

// applyInput applies an input unless its key has been seen, and returns the size
// of the job's output before it. It never waits for the job. The caller holds k.mu.
func (k *keeper) applyInput(in Input) (offset int64, err error) {
	key := inputKey{in.ID, in.Key}
	if offset, repeated := k.inputs.find(key); repeated {
		return offset, nil
	}
	j := k.jobs[in.ID]
	if j == nil {
		return 0, codec.InvalidArgument.Errorf("it has ended, and takes no more input")
	}
	offset = j.output.size.Load()
	if err := j.applyInput(in); err != nil {
		return 0, err
	}
	if in.Key != "" {
		k.inputs.add(key, offset)
	}
	return offset, nil
}

// applyInput resizes, writes and signals, in that order. The caller holds keeper.mu.
func (j *job) applyInput(in Input) error {
	root := j.report.Process
	if root.PID == 0 {
		return codec.Unavailable.Errorf("it has no process just now, as it is about to be started")
	}
	resizing := in.Window != (Window{})
	if resizing || in.EOF || len(in.Data) > 0 {
		if j.stdin == nil {
			return errStdinClosed()
		}
		if resizing {
			if err := j.resize(in.Window); err != nil {
				return err
			}
		}
		if len(in.Data) > 0 || in.EOF {
			// This comes first, or a quick program's next prompt could count as answered.
			j.watcher.Answered(in.EOF && !j.spawn.PTY)
		}
		if err := j.stdin.add(in.Data, in.EOF); err != nil {
			return err
		}
	}
	if in.Signal != 0 && root.Alive() {
		// Look the group up, because a daemon that went into the background may not be its leader.
		if group, err := syscall.Getpgid(root.PID); err == nil {
			_ = syscall.Kill(-group, in.Signal) // it may have exited since
		}
	}
	return nil
}

// resize sets the size of the job's terminal, and records where in the output
// that happened. The caller holds keeper.mu.
func (j *job) resize(window Window) error {
	j.window = window
	offset := j.output.size.Load()
	if err := setWindow(j.stdin.file, window); err != nil {
		return err
	}
	j.report.Resizes = screen.AddResize(j.report.Resizes, screen.Resize{Offset: offset, Rows: int(window.Rows), Cols: int(window.Cols)})
	return nil
}

// openInput starts accepting input for a new process.
func (j *job) openInput(streams stdio) {
	j.keeper.mu.Lock()
	defer j.keeper.mu.Unlock()
	j.stdin = startInputWriter(streams.keeperIn, streams.stdinFile, j.spawn.PTY)
	if j.spawn.PTY {
		_ = setWindow(streams.keeperIn, j.window) // a terminal without a size still works
	}
}

// closeInput needs no lock, because it runs in the job's goroutine, and only that sets j.stdin.
func (j *job) closeInput() {
	if j.stdin != nil {
		j.stdin.close()
	}
}
