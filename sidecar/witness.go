package sidecar

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/protocol"
)

// witness is the delivery.Witness of one session.
type witness struct {
	sidecar *Sidecar
	session string
}

func (w witness) Owed(origin string) ([]delivery.Item, error) {
	if w.session != w.sidecar.cfg.Session { // the store knows the streams by its own session's ledger
		origin = w.sidecar.root.inbox.Origin()
	}
	recs, err := w.sidecar.runner.Owed(w.session, origin)
	items := make([]delivery.Item, len(recs))
	for i, rec := range recs {
		items[i] = delivery.Item{JobID: rec.ID, Epoch: rec.LatestEpoch()}
		if rec.Dead && rec.Epoch == protocol.CurrentEpoch { // its conversation is not known, and is over
			items[i].Epoch = 0
		}
	}
	return items, err
}

func (w witness) Result(jobID string) (codec.Result, error) { return w.sidecar.runner.Result(jobID) }

func (w witness) WasConsumed(jobID string) bool {
	rec, _ := w.sidecar.runner.Get(jobID)
	return rec.Owner == w.session && rec.ConsumedAt != 0
}

// countFile has a ledger's origin and its number of records. It is never synced:
// one that is behind, or unreadable, only proves less.
func (w witness) countFile() string {
	dir := w.sidecar.home.Session(w.sidecar.cfg.Session)
	if w.session == w.sidecar.cfg.Session {
		return dir.File("ledger")
	}
	return filepath.Join(dir.Jobs(), w.session+".ledger")
}

func (w witness) Records(origin string) uint64 {
	stat, err := os.Stat(w.countFile())
	if err != nil || time.Since(stat.ModTime()) > delivery.LedgerRetention(0) { // its records may have expired
		return 0
	}
	text, _ := os.ReadFile(w.countFile())
	var found string
	var count uint64
	if _, err := fmt.Sscan(string(text), &found, &count); err != nil || found != origin {
		return 0
	}
	return count
}

func (w witness) NoteRecords(origin string, count uint64) {
	if file, err := os.OpenFile(w.countFile(), os.O_WRONLY|os.O_CREATE, 0o600); err == nil {
		_, _ = fmt.Fprintf(file, "%s %020d\n", origin, count)
		_ = file.Close()
	}
}

func (w witness) Damaged(report string) {
	s := w.sidecar
	s.log.Error("the streams are damaged", "name", w.session, "detail", report)
	if err := home.WriteFile(s.home.Session(s.cfg.Session).File(home.StreamDamage), []byte(report)); err != nil {
		s.log.Warn("cannot keep the report of the damage", "error", err)
	}
}
