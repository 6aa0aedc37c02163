package jobtable

import (
	"fmt"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/job"
)

// None of these changes is durable until Sync, but the store syncs a result before
// it hands it out, so nothing is published that a power cut could undo.

// Insert adds a job that has not ended. If another record has one of its keys,
// nothing is added, and that record is returned with repeat set.
func (t *Table) Insert(rec job.Record) (stored job.Record, repeat bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	stored, repeat, err = t.insert(rec, nil)
	if err == nil && !repeat {
		t.index(&stored)
	}
	return stored, repeat, err
}

// InsertEnded adds a message, or a job that ended without starting, and has it
// published. It returns once that is on disk. If another record has one of its
// keys, it returns that one instead.
func (t *Table) InsertEnded(rec job.Record, text string) (job.Record, error) {
	t.mu.Lock()
	rec, repeat, err := t.insert(rec, &job.Text{Result: text})
	if err == nil && !repeat {
		if rec.Ended() { // else it waits for another attempt
			t.post(rec, true)
		}
		if rec.IsJob() {
			t.events.JobChanged(rec)
		}
		t.index(&rec)
	}
	t.mu.Unlock()
	if err != nil {
		return rec, err
	}
	return rec, t.store.Sync()
}

func (t *Table) insert(rec job.Record, text *job.Text) (job.Record, bool, error) {
	known, repeat, err := t.store.ByKey(rec.Keys)
	if repeat {
		return known, true, nil
	}
	if err != nil {
		return rec, false, err
	}
	if e := t.active[rec.ID]; e != nil && (e.remote || e.waiting) {
		t.inherit(&rec)
		rec.WaitForRetry()
	} else if err := t.CheckAgentID(rec.Owner, rec.Epoch, rec.AgentID); err != nil {
		return rec, false, err
	}
	if err := t.store.Add(&rec, text); err != nil {
		what := "job"
		if rec.Kind() == job.KindMessage {
			what = "message"
		}
		return rec, false, fmt.Errorf("cannot record the %s: %w", what, err)
	}
	return rec, false, nil
}

// inherit is for a record that replaces an active one, and keeps what only that knew.
// Either the job was waiting and an attempt begins, or this sidecar put the job in a
// pool and has now taken it from there itself.
func (t *Table) inherit(rec *job.Record) {
	old, err := t.store.Get(rec.ID)
	if err != nil {
		return
	}
	rec.Keys = append(rec.Keys, old.Keys...)
	rec.TakeDeferral(&old)
	if old.Remote {
		rec.AcceptedAt = old.AcceptedAt
		rec.QueueTimeoutMS = old.QueueTimeoutMS
	}
	rec.Bodies = old.Bodies
	rec.Adopted = old.Adopted
	rec.Background = rec.Background || old.Background
}

// InsertNotice adds a daemon's notice and has it published, unless it is already there.
func (t *Table) InsertNotice(rec job.Record, tail string) error {
	return t.insertOnce(rec, job.Text{Result: tail, Tail: tail})
}

// InsertEvent is InsertNotice for a job's event.
func (t *Table) InsertEvent(rec job.Record, text string) error {
	return t.insertOnce(rec, job.Text{Result: text})
}

func (t *Table) insertOnce(rec job.Record, text job.Text) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, err := t.store.Get(rec.ID); !codec.NotFound.Is(err) {
		return err
	}
	if err := t.store.Add(&rec, &text); err != nil {
		return err
	}
	fault.At(fault.EndRecorded)
	t.post(rec, false)
	return nil
}

// Update changes a record, wakes its watchers, and returns it as changed. If edit
// returns false, nothing is written. edit runs under the table's lock.
func (t *Table) Update(id string, edit func(*job.Record) bool) (job.Record, error) {
	return t.UpdateWithText(id, nil, edit)
}

// UpdateWithText is Update, and also replaces the record's text unless that is nil.
func (t *Table) UpdateWithText(id string, text *job.Text, edit func(*job.Record) bool) (job.Record, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	rec, changed, err := t.update(id, text, edit)
	if changed && err == nil {
		t.index(&rec)
	}
	return rec, err
}

func (t *Table) update(id string, text *job.Text, edit func(*job.Record) bool) (rec job.Record, changed bool, err error) {
	rec, err = t.store.Update(id, text, func(rec *job.Record) bool {
		changed = edit(rec)
		return changed
	})
	return rec, changed, err
}

// Upsert is Update, except that if there is no record with blank's id, it edits
// blank and adds that. A text that is not nil replaces the stored one.
func (t *Table) Upsert(blank job.Record, text *job.Text, edit func(*job.Record) bool) (job.Record, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	rec, changed, err := t.update(blank.ID, text, edit)
	if codec.NotFound.Is(err) {
		rec = blank
		changed = edit(&rec)
		if !changed {
			return rec, nil
		}
		err = t.store.Add(&rec, text)
	}
	// A remote job's result is delivered even if the disk is full, so its waiters wake too.
	if changed && (err == nil || rec.Ended()) {
		t.index(&rec)
	}
	return rec, err
}

// End stores the outcome that edit gives a job, has its result published, and
// wakes its waiters. If edit returns false, nothing happens. firstCopy says that no
// earlier sidecar can have published the result. If the outcome calls for another
// attempt, the job is left waiting instead, and ended is false.
func (t *Table) End(id string, text job.Text, firstCopy bool, edit func(*job.Record) bool) (rec job.Record, ended bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	rec, changed, err := t.update(id, &text, func(rec *job.Record) bool {
		if rec.Attempt > 1 && !rec.Ended() { // late news of an earlier attempt's result is not about this one
			rec.Delivery = job.Delivery{}
		}
		if !edit(rec) {
			return false
		}
		rec.WaitForRetry()
		return true
	})
	if err != nil || !changed {
		return rec, false, err
	}
	fault.At(fault.EndRecorded)
	if rec.Ended() && !rec.IsDaemon() {
		t.post(rec, firstCopy)
	}
	t.events.JobChanged(rec)
	t.index(&rec)
	return rec, rec.Ended(), nil
}

// Delete removes a record, and wakes its waiters.
func (t *Table) Delete(id string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.store.Delete(id); err != nil {
		return err
	}
	t.deactivate(id)
	return nil
}

// SetBackground records that a job's caller no longer waits for it.
func (t *Table) SetBackground(id string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	rec, err := t.store.Update(id, nil, func(rec *job.Record) bool {
		rec.Background = true
		return true
	})
	if err == nil && !rec.Remote && !rec.Ended() {
		t.events.JobChanged(rec)
	}
	return err
}

// SetHosted records whether a job's own session is open.
func (t *Table) SetHosted(id string, hosted bool) error {
	_, err := t.store.Update(id, nil, func(rec *job.Record) bool {
		rec.Hosted = hosted
		return true
	})
	t.Wake(id)
	return err
}

// Republish has a result published again.
func (t *Table) Republish(rec job.Record) {
	t.outbox.Post(delivery.Item{JobID: rec.ID, Owner: rec.Owner, Epoch: rec.LatestEpoch()})
}

func (t *Table) post(rec job.Record, firstCopy bool) {
	t.outbox.Post(delivery.Item{JobID: rec.ID, Owner: rec.Owner, Epoch: rec.Epoch, PublishedAt: rec.PublishedAt, New: firstCopy, AfterEvents: rec.HasEvents})
}
