package session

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

// homeState is the delivery.HomeState of one session: what the home knows, against
// which the inbox checks the streams for damage.
type homeState struct {
	cfg     *Config
	session string
}

func (h homeState) isRoot() bool { return h.session == h.cfg.Registry.Name() }

func (h homeState) Owed(origin string) ([]delivery.Item, error) {
	if !h.isRoot() { // the store knows the streams by the root's ledger
		origin = h.cfg.Registry.Root().Inbox.Origin()
	}
	recs, err := h.cfg.Expiry.Outstanding(h.session, origin)
	items := make([]delivery.Item, len(recs))
	for i, rec := range recs {
		items[i] = delivery.Item{JobID: rec.ID, Epoch: rec.LatestEpoch()}
		if rec.Dead && rec.Epoch == protocol.CurrentEpoch { // a notice whose conversation is not known, and is over
			items[i].Epoch = 0
		}
	}
	return items, err
}

func (h homeState) Result(jobID string) (codec.Result, error) { return h.cfg.Expiry.Result(jobID) }

func (h homeState) WasConsumed(jobID string) bool {
	rec, _ := h.cfg.Table.Get(jobID)
	return rec.Owner == h.session && rec.ConsumedAt != 0 && !rec.Stub // a stub's job may still be running
}

func (h homeState) keepsBody(jobID string) bool {
	rec, _ := h.cfg.Table.Get(jobID)
	return rec.Remote
}

// countFile has a ledger's origin and its number of records. It is never synced: one
// that is behind, or unreadable, only lets less damage be noticed.
func (h homeState) countFile() string {
	if h.isRoot() {
		return h.cfg.Dir.File("ledger")
	}
	return filepath.Join(h.cfg.Dir.Jobs(), h.session+".ledger")
}

func (h homeState) Records(origin string) uint64 {
	stat, err := os.Stat(h.countFile())
	if err != nil || time.Since(stat.ModTime()) > delivery.LedgerRetention(0) { // its records may have expired
		return 0
	}
	text, _ := os.ReadFile(h.countFile())
	var storedOrigin string
	var count uint64
	if _, err := fmt.Sscan(string(text), &storedOrigin, &count); err != nil || storedOrigin != origin {
		return 0
	}
	return count
}

func (h homeState) NoteRecords(origin string, count uint64) {
	file, err := os.OpenFile(h.countFile(), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return
	}
	_, _ = fmt.Fprintf(file, "%s %020d\n", origin, count)
	_ = file.Close()
}

func (h homeState) Damaged(report string) {
	h.cfg.Log.Error("the streams are damaged", "name", h.session, "detail", report)
	if err := home.WriteFile(h.cfg.Dir.File(home.StreamDamage), []byte(report)); err != nil {
		h.cfg.Log.Warn("cannot keep the report of the damage", "error", err)
	}
}
