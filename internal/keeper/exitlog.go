package keeper

import (
	"errors"
	"log/slog"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/journal"
	"github.com/jobcar/jobcar/internal/marshal"
)

// exitLog holds the reports of ended jobs until a sidecar collects them. It also
// writes them to a journal, from which the next keeper reads them.
//
// The journal is never synced. If a power cut loses an exit status, the job is
// reported as lost, which is the truth. A job is also reported as lost if its
// status survives but its output or files do not: see fingerprint.
//
// An exitLog is guarded by keeper.mu.
type exitLog struct {
	reports map[string]Report    // by job id
	entries map[string]exitEntry // where each of those is in the journal
	journal *journal.Journal
	log     *slog.Logger
}

// exitRecord is the payload of a journal entry.
type exitRecord struct {
	Version int          `json:"v"`
	Report  Report       `json:"report"`
	Files   *fingerprint `json:"left,omitempty"` // nil for a daemon, or if an older keeper wrote it
}

// exitEntry is a record with its place in the journal.
type exitEntry struct {
	record   exitRecord
	from, to journal.Mark
}

// The journal is rewritten when it is larger than compactAt, plus compactPerReport
// for each report that is still held.
const (
	compactAt        = 64 << 10
	compactPerReport = 1 << 10
)

// openExitLog reads the exits that an earlier keeper of the session left uncollected.
func openExitLog(dir home.Session, log *slog.Logger) (*exitLog, error) {
	j, err := journal.Open(dir.Keeper().Path("journal"))
	if err != nil {
		return nil, err
	}
	e := &exitLog{reports: map[string]Report{}, entries: map[string]exitEntry{}, journal: j, log: log}
	_, err = j.Replay(func(payload []byte) error {
		var record exitRecord
		err := marshal.UnpackVersioned("an exit status", version, payload, &record)
		e.entries[record.Report.ID] = exitEntry{record: record}
		return err
	})
	if errors.Is(err, journal.ErrNotAJournal) {
		// The file is never synced, so a power cut can leave anything in it.
		log.Warn("jobs whose exit status was only in this file will be reported as lost", "error", err)
	} else if err != nil {
		return nil, err
	}
	for id, entry := range e.entries {
		report := entry.record.Report
		if files := entry.record.Files; files != nil && !files.matches(dir.Job(id)) {
			report.Outcome = lostWithFiles(codec.OrZero(report.Outcome))
		}
		e.reports[id] = report
	}
	return e, e.compact()
}

// add records a job's exit, in place of any earlier one with the same id.
func (e *exitLog) add(report Report, files *fingerprint) {
	earlier := e.entries[report.ID]
	e.reports[report.ID] = report
	e.write(exitRecord{Version: version, Report: report, Files: files})
	e.erase(earlier)
	fault.At(fault.KeeperRecorded)
}

// collect forgets the jobs, and overwrites their entries in the journal.
func (e *exitLog) collect(jobIDs []string) {
	for _, id := range jobIDs {
		e.erase(e.entries[id])
		delete(e.entries, id)
		delete(e.reports, id)
	}
	if e.journal.Size() > compactAt+int64(len(e.reports))*compactPerReport {
		if err := e.compact(); err != nil {
			e.log.Warn("cannot compact the journal", "error", err)
		}
	}
}

func (e *exitLog) write(record exitRecord) {
	from := e.journal.Mark()
	if err := e.journal.Append(marshal.Pack(record)); err != nil {
		e.log.Warn("cannot write an exit status to the journal, so it is only in memory", "job", record.Report.ID, "error", err)
	}
	e.entries[record.Report.ID] = exitEntry{record: record, from: from, to: e.journal.Mark()}
}

func (e *exitLog) erase(entry exitEntry) {
	if entry.from == entry.to {
		return // it was never written
	}
	if err := e.journal.Erase(entry.from, entry.to); err != nil {
		e.log.Warn("cannot erase an exit status from the journal", "job", entry.record.Report.ID, "error", err)
	}
}

// compact rewrites the journal with only the reports that are still held.
func (e *exitLog) compact() error {
	if err := e.journal.Reset(); err != nil {
		return err
	}
	for _, entry := range e.entries {
		e.write(entry.record)
	}
	return e.journal.Scrub(0)
}
