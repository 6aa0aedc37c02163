package jobtable

import (
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/store"
)

// Load picks up where the last sidecar stopped. It makes the unfinished jobs active,
// posts the results that were not handed over, and returns every record that is not
// settled. origin identifies the streams that the session's ledger is in.
func (t *Table) Load(origin string) ([]job.Record, error) {
	if err := t.switchStreams(origin); err != nil {
		return nil, err
	}
	// The inbox is already open. Without the lock, a result that arrived between the
	// read and the loop would leave its job active for ever.
	t.mu.Lock()
	defer t.mu.Unlock()
	unsettled, err := t.store.Collect(store.Unsettled, nil)
	if err != nil {
		return nil, err
	}
	var afterEvents []job.Record // a job's record is older than those of its events
	for _, rec := range unsettled {
		t.index(&rec)
		switch {
		case !rec.Ended() || !rec.PublishedHere() || rec.Stage == job.HandedOver:
		case rec.HasEvents:
			afterEvents = append(afterEvents, rec)
		default:
			t.post(rec, false)
		}
	}
	for _, rec := range afterEvents {
		t.post(rec, false)
	}
	return unsettled, nil
}

// switchStreams handles a session that is now on other streams than before. Epochs
// counted on the old ones mean nothing on the new, so whatever is unconsumed goes out
// again with epoch 0, which makes it a dead letter that can be adopted.
func (t *Table) switchStreams(origin string) error {
	previous, err := t.store.Origin()
	if err != nil || previous == origin {
		return err
	}
	if previous == "" { // a new store, whose only records are of results that have just arrived
		return t.store.SetOrigin(origin)
	}
	for _, index := range []store.Index{store.Unsettled, store.ByExpiry} {
		recs, err := t.store.Collect(index, nil)
		if err != nil {
			return err
		}
		for _, rec := range recs {
			if _, err := t.store.Update(rec.ID, nil, resetEpoch); err != nil {
				return err
			}
		}
	}
	return t.store.SetOrigin(origin)
}

func resetEpoch(rec *job.Record) bool {
	rec.Epoch = 0
	rec.Adopted = 0
	rec.Keys = nil
	if rec.ConsumedAt == 0 {
		rec.Stage = job.Unpublished
		rec.PublishedAt = 0
	}
	return true
}
