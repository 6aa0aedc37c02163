package keeper

import (
	"log/slog"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/journal"
)

// ends holds the reports of ended jobs until a sidecar collects them. Its
// journal passes them on to the next keeper. That is not synced: a status that
// a power cut takes becomes "lost", which is true.
type ends struct {
	reports map[string]Report
	journal *journal.Journal
	log     *slog.Logger
}

type storedEnd struct {
	Version int    `json:"v"`
	Report  Report `json:"report"`
}

// rewriteAt is the size at which the journal is rid of collected reports.
const rewriteAt = 64 << 10

func openEnds(path string, log *slog.Logger) (*ends, error) {
	j, err := journal.Open(path)
	if err != nil {
		return nil, err
	}
	e := &ends{reports: map[string]Report{}, journal: j, log: log}
	_, err = j.Replay(func(payload []byte) error {
		var stored storedEnd
		err := codec.UnpackVersioned("an exit status", version, payload, &stored)
		e.reports[stored.Report.ID] = stored.Report
		return err
	})
	return e, err
}

func (e *ends) add(report Report) {
	e.reports[report.ID] = report
	e.write(report)
	fault.At(fault.KeeperRecorded)
}

func (e *ends) write(report Report) {
	if err := e.journal.Append(codec.Pack(storedEnd{version, report})); err != nil {
		e.log.Warn("an exit status is only in memory", "job", report.ID, "error", err)
	}
}

func (e *ends) collect(jobIDs []string) {
	for _, id := range jobIDs {
		delete(e.reports, id)
	}
	if e.journal.Size() > rewriteAt+int64(len(e.reports))<<10 && e.journal.Reset() == nil {
		for _, report := range e.reports {
			e.write(report)
		}
	}
}
