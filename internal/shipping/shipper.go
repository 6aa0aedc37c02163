package shipping

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/blob"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/internal/store"
	"github.com/jobcar/jobcar/subjects"
)

const (
	// maxInline is how many bytes of parts travel inside a result, if max_payload allows.
	maxInline = 32 << 10
	// maxTransfers bounds the results that are being stored at once, and so the memory for that.
	maxTransfers = 4
	// fullPause is the wait before the second and last try on a server that had no room.
	fullPause = time.Second
)

// Config is what a Shipper and a Reader work on.
type Config struct {
	// Session is the one that the sidecar serves.
	Session  string
	Home     home.Home
	Settings *settings.Settings
	Bus      *bus.Bus
	Store    *store.Store
	Log      *slog.Logger
}

func (c *Config) files(rec job.Record) home.Job { return rec.Files(c.Home, c.Home.Session(c.Session)) }

// place returns where the body of a job's result is stored.
func (c *Config) place(rec job.Record) blob.Place {
	owner := rec.Owner
	if ids.IsJob(owner) {
		owner = subjects.Address(owner, c.Session)
	}
	return blob.Outputs(owner, rec.Runner, rec.ID)
}

// Shipper is a runner's side, and the outbox's delivery.Shipper. Its state is in the job store.
type Shipper struct {
	cfg       Config
	blobs     *blob.Store
	transfers *semaphore.Weighted
}

// NewShipper returns a Shipper.
func NewShipper(cfg Config) *Shipper {
	return &Shipper{cfg: cfg, blobs: blob.New(cfg.Bus), transfers: semaphore.NewWeighted(maxTransfers)}
}

func (s *Shipper) inlineLimit() int64 { return int64(min(maxInline, s.cfg.Bus.MaxBody()/4)) }

// ships reports whether rec is a job that ran here, for an owner who may not see this disk.
// On any bus but the home's own, even a session of this home may move to another.
func (s *Shipper) ships(rec job.Record) bool {
	if !rec.IsJob() || rec.IsDaemon() || rec.Remote || rec.Owner == s.cfg.Session || ids.IsJob(rec.Owner) {
		return false
	}
	if !s.cfg.Bus.Permissions.Embedded {
		return true
	}
	_, err := os.Stat(s.cfg.Home.Session(subjects.Host(rec.Owner)).File(store.JournalFile))
	return err != nil
}

// MayBeLarge reports whether Ship has to be called before a job's result is published.
func (s *Shipper) MayBeLarge(jobID string) bool {
	rec, err := s.cfg.Store.Get(jobID)
	// FileBytes does not count the sizes that a terminal was given.
	return err == nil && (rec.FileBytes > s.inlineLimit() || rec.PTY) && s.ships(rec)
}

// Attach adds to a result the parts that are small enough to travel in it, unless Ship
// has dealt with them. They are read from the disk each time, which spares a write.
func (s *Shipper) Attach(result *codec.Result) {
	rec, err := s.cfg.Store.Get(result.JobID)
	if err != nil || result.Stored != nil || !s.ships(rec) {
		return
	}
	found, err := findParts(s.cfg.files(rec), *result, int64(s.cfg.Settings.MaxShippedOutput))
	var note string
	result.Stored, note = s.inline(rec, found, err, errors.New("they were not stored before the result"))
	result.Omitted = addNote(result.Omitted, note)
}

// inline returns as many parts as fit in a result, and a note for its Omitted if that is not
// all. findErr is the error from finding them, and cause is why the rest were not stored.
func (s *Shipper) inline(rec job.Record, found parts, findErr, cause error) (stored *codec.Stored, note string) {
	missing := found.leaveOutLargest(s.inlineLimit())
	var data bytes.Buffer
	if err := cmp.Or(findErr, found.writeTo(&data)); err != nil {
		return nil, fmt.Sprintf("its output and files are only on its runner %s, which cannot read them all: %v", rec.Runner, err)
	}
	stored = &codec.Stored{Parts: found.list(), Inline: data.Bytes()}
	if len(missing) == 0 {
		return stored, ""
	}
	stored.Lacks = cause.Error()
	return stored, fmt.Sprintf("only its runner %s has %s, because %v", rec.Runner, describe(s.cfg.files(rec), missing), cause)
}

// Ship stores the parts of a job's result, and records where. It waits through outages,
// and goes on from where an earlier sidecar stopped. If the server refuses them, it records
// that they are missing. After a failure it must be called again.
func (s *Shipper) Ship(ctx context.Context, jobID string) error {
	if err := s.transfers.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.transfers.Release(1)
	result, err := s.cfg.Store.Result(jobID)
	if err != nil || result.Stored != nil {
		return ignoreErased(err)
	}
	rec, err := s.cfg.Store.Get(jobID)
	if err != nil {
		return ignoreErased(err)
	}
	found, findErr := findParts(s.cfg.files(rec), result, int64(s.cfg.Settings.MaxShippedOutput))
	if findErr != nil || found.size() <= s.inlineLimit() {
		return nil // Attach puts either in the result
	}
	body, err := s.putOrClear(ctx, rec, found)
	if errors.Is(err, bus.ErrFull) {
		select {
		case <-time.After(fullPause):
			rec.Shipped = nil
			body, err = s.putOrClear(ctx, rec, found)
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	stored := &codec.Stored{Parts: found.list(), Body: &body}
	var note string
	if err != nil {
		s.cfg.Log.Warn("a result goes without its files", "job", jobID, "error", err)
		stored, note = s.inline(rec, found, nil, err)
	}
	fault.At(fault.PartsShipped)
	return ignoreErased(s.record(rec, stored, note))
}

// putOrClear stores the parts as one body. If that fails it removes what it has stored,
// which on a full server would keep every other result out.
func (s *Shipper) putOrClear(ctx context.Context, rec job.Record, found parts) (codec.Body, error) {
	progress := codec.OrZero(rec.Shipped)
	if progress.Key == "" {
		progress.Key = blob.NewKey()
		_, err := s.cfg.Store.Update(rec.ID, nil, func(rec *job.Record) bool {
			rec.Shipped = new(progress)
			return true
		})
		if err != nil {
			return codec.Body{}, err
		}
	}
	body, err := s.put(ctx, rec, found, &progress)
	if errors.Is(err, blob.ErrChanged) { // as after a power cut, which can take the end of the output
		progress = codec.Body{Key: progress.Key}
		body, err = s.put(ctx, rec, found, &progress)
	}
	if err != nil && ctx.Err() == nil {
		_ = s.blobs.Abandon(ctx, s.cfg.place(rec), progress) // what stays has a TTL
	}
	return body, err
}

func (s *Shipper) put(ctx context.Context, rec job.Record, found parts, progress *codec.Body) (codec.Body, error) {
	source, sink := io.Pipe()
	written := make(chan struct{})
	go func() {
		defer close(written)
		_ = sink.CloseWithError(found.writeTo(sink))
	}()
	defer func() {
		_ = source.Close()
		<-written
	}()
	return s.blobs.Put(ctx, s.cfg.place(rec), source, blob.Options{
		Keep: s.cfg.Settings.KeepBodies(), Resume: *progress,
		Progress: func(stored blob.Ref) {
			*progress = stored
			_ = s.cfg.Store.Amend(rec.ID, func(rec *job.Record) { rec.Shipped = &stored }) // or else more is sent again
		},
	})
}

// record stores where a result's parts are, and a note on those that are missing.
func (s *Shipper) record(shipped job.Record, stored *codec.Stored, note string) error {
	text, err := s.cfg.Store.Text(shipped.ID)
	if err != nil {
		return err
	}
	text.Stored = stored
	text.Omitted = addNote(text.Omitted, note)
	rec, err := s.cfg.Store.Update(shipped.ID, &text, func(rec *job.Record) bool {
		rec.Shipped = nil
		return rec.FinishedAt == shipped.FinishedAt
	})
	if err == nil && rec.FinishedAt != shipped.FinishedAt {
		return errors.New("another attempt of the job has begun here meanwhile")
	}
	return err
}

func ignoreErased(err error) error {
	if codec.NotFound.Is(err) {
		return nil
	}
	return err
}

func addNote(notes, note string) string {
	if notes == "" || note == "" || strings.Contains(notes, note) {
		return cmp.Or(notes, note)
	}
	return notes + "; " + note
}

// describe names parts for a person, as in "its output, its structured data".
func describe(files home.Job, names []string) string {
	known := map[string]string{Output: "output", NameOf(files, files.Text()): "full text", NameOf(files, files.JSON()): "structured data", home.HistoryFile: "transcript"}
	const maxNamed = 6
	var described []string
	for _, name := range names[:min(len(names), maxNamed)] {
		described = append(described, "its "+cmp.Or(known[name], name))
	}
	if more := len(names) - maxNamed; more > 0 {
		described = append(described, fmt.Sprintf("%d more", more))
	}
	return strings.Join(described, ", ")
}

// NameOf returns the name of the part that is kept at path.
func NameOf(files home.Job, path string) string { return strings.TrimPrefix(path, files.KeptDir()+"/") }
