package keeper

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/journal"
	"github.com/jobcar/jobcar/internal/marshal"
)

// ends holds the reports of ended jobs until a sidecar collects them. Its
// journal passes them on to the next keeper. That is not synced: a status that
// a power cut takes becomes "lost", which is true. So does one that outlives the
// output and files of its job.
type ends struct {
	dir     home.Session
	reports map[string]Report
	entries map[string]endEntry // of the reports
	journal *journal.Journal
	log     *slog.Logger
}

type storedEnd struct {
	Version int          `json:"v"`
	Report  Report       `json:"report"`
	Left    *fingerprint `json:"left,omitempty"` // nil for a daemon, or from an older keeper
}

// endEntry is a report's entry in the journal.
type endEntry struct {
	stored   storedEnd
	from, to journal.Mark
}

// rewriteAt is the size at which the journal starts again from its beginning.
const rewriteAt = 64 << 10

func openEnds(path string, log *slog.Logger) (*ends, error) {
	j, err := journal.Open(path)
	if err != nil {
		return nil, err
	}
	e := &ends{dir: home.Session(filepath.Dir(path)), reports: map[string]Report{}, entries: map[string]endEntry{}, journal: j, log: log}
	_, err = j.Replay(func(payload []byte) error {
		var stored storedEnd
		err := marshal.UnpackVersioned("an exit status", version, payload, &stored)
		e.entries[stored.Report.ID] = endEntry{stored: stored}
		return err
	})
	if errors.Is(err, journal.ErrNotAJournal) {
		// It is never synced, so a power cut can leave anything in it.
		log.Warn("jobs whose exit status was only there will be lost", "error", err)
	} else if err != nil {
		return nil, err
	}
	for id, entry := range e.entries {
		report := entry.stored.Report
		if left := entry.stored.Left; left != nil && !left.matches(e.dir.Job(id)) {
			report.Outcome = lostWithFiles(codec.OrZero(report.Outcome))
		}
		e.reports[id] = report
	}
	return e, e.rewrite()
}

func (e *ends) add(report Report) {
	stored := storedEnd{Version: version, Report: report}
	if report.Daemon == nil {
		stored.Left = takeFingerprint(e.dir.Job(report.ID), report.Silent)
	}
	earlier := e.entries[report.ID]
	e.reports[report.ID] = report
	e.write(stored)
	e.erase(earlier)
	fault.At(fault.KeeperRecorded)
}

func (e *ends) write(stored storedEnd) {
	from := e.journal.Mark()
	if err := e.journal.Append(marshal.Pack(stored)); err != nil {
		e.log.Warn("an exit status is only in memory", "job", stored.Report.ID, "error", err)
	}
	e.entries[stored.Report.ID] = endEntry{stored: stored, from: from, to: e.journal.Mark()}
}

func (e *ends) erase(entry endEntry) {
	if entry.from == entry.to {
		return
	}
	if err := e.journal.Erase(entry.from, entry.to); err != nil {
		e.log.Warn("an exit status stays in the journal", "job", entry.stored.Report.ID, "error", err)
	}
}

// collect leaves no trace of the jobs.
func (e *ends) collect(jobIDs []string) {
	for _, id := range jobIDs {
		e.erase(e.entries[id])
		delete(e.entries, id)
		delete(e.reports, id)
	}
	if e.journal.Size() > rewriteAt+int64(len(e.reports))<<10 {
		if err := e.rewrite(); err != nil {
			e.log.Warn("cannot shorten the journal", "error", err)
		}
	}
}

// rewrite leaves nothing in the journal but the reports that are still held.
func (e *ends) rewrite() error {
	if err := e.journal.Reset(); err != nil {
		return err
	}
	for _, entry := range e.entries {
		e.write(entry.stored)
	}
	return e.journal.Scrub(0)
}

// AwaitCollected returns once the keeper has erased the ends that were passed to
// Collect, or is gone, or ctx has ended.
func (l *Link) AwaitCollected(ctx context.Context) {
	// They ride on the next order, and input is the one that every keeper answers.
	_, _ = l.Input(ctx, Input{}) // it is for no job, so it is refused
}
