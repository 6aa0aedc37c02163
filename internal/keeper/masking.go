package keeper

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/mask"
	"github.com/jobcar/jobcar/internal/settings"
)

// Masking has a job's secrets, which the keeper keeps out of its output and its transcript.
// Once the job has started, they are only in the keeper's memory.
type Masking struct {
	Secrets []string `json:"secrets"`
	// MaxTranscript is the size of the largest transcript that is read.
	MaxTranscript int64 `json:"max_transcript"`
}

// maskPause is the silence after which output that was held back may be a prompt.
const maskPause = 500 * time.Millisecond

// outputMask is the part of a drain that masks. It is guarded by the drain's lock.
type outputMask struct {
	stream *mask.Stream
	// takesInput says that the job may be waiting for an answer to what is held back.
	takesInput bool
	pause      *time.Timer
}

// maskSecrets makes the drain mask what it stores. Call it before open.
func (d *drain) maskSecrets(secrets []string, takesInput bool) {
	d.mask = &outputMask{stream: mask.NewStream(secrets), takesInput: takesInput}
}

// storeMasked stores output without its secrets. The caller holds d.mu.
func (d *drain) storeMasked(p []byte) {
	m := d.mask
	d.store(m.stream.Next(p))
	if m.pause != nil {
		m.pause.Stop()
	}
	if m.takesInput && m.stream.Holding() {
		m.pause = time.AfterFunc(maskPause, func() {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.store(m.stream.Pause())
		})
	}
}

// storeHeld stores what masking has held back, at the end of the output. The caller holds d.mu.
func (d *drain) storeHeld() {
	if d.mask != nil {
		d.store(d.mask.stream.Flush())
	}
}

// maskedTranscript keeps a masked copy of the transcript that a job writes. A sidecar
// reads only that copy, so it needs no secrets, and shows none if the keeper dies.
type maskedTranscript struct {
	files   home.Job
	masking *Masking

	mu    sync.Mutex // no other lock is taken under it
	final bool
}

// update brings the copy up to date while the job runs. t may be nil.
func (t *maskedTranscript) update() error {
	if t == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.final {
		return nil
	}
	return t.writeCopy()
}

// finish makes the last copy, and removes the job's own file. It returns what the job's
// outcome should say of a failure. t is nil for a job without secrets.
func (t *maskedTranscript) finish() (detail string) {
	if t == nil {
		return ""
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.final = true
	if err := errors.Join(t.writeCopy(), os.RemoveAll(t.files.Scratch(home.HistoryFile))); err != nil {
		return err.Error()
	}
	return ""
}

func (t *maskedTranscript) writeCopy() error {
	data, err := artifact.ReadFile(t.files.Scratch(home.HistoryFile), settings.Bytes(t.masking.MaxTranscript), "max_transcript")
	if err != nil {
		return fmt.Errorf("$%s %w", artifact.HistoryVariable, err)
	}
	if len(data) == 0 {
		return nil
	}
	// A rename, since a sidecar may be reading the last copy. As with output, the keeper does not sync.
	draft := t.files.Scratch(home.MaskedDraftFile)
	if err := os.WriteFile(draft, mask.Transcript(t.masking.Secrets, data, t.final), 0o600); err != nil {
		return fmt.Errorf("its transcript could not be stored: %w", err)
	}
	return os.Rename(draft, t.files.Scratch(home.MaskedHistoryFile))
}

// startMasking prepares a job that has secrets.
func (j *job) startMasking() {
	s := &j.spawn
	j.output.maskSecrets(s.Masking.Secrets, s.PTY || s.OpenStdin)
	files := j.keeper.dir.Job(s.ID)
	files.Confined = s.Confined
	j.transcript = &maskedTranscript{files: files, masking: s.Masking}
}
