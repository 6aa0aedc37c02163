package delivery

import (
	"cmp"
	"slices"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

// reconcilePlan is what must be done to make the dead letters match the ledger's state.
type reconcilePlan struct {
	deadLetter []*pending   // results that are not for the current conversation
	requeue    []deadLetter // dead letters that are, oldest first
	erase      []deadLetter // dead letters that are no longer needed
}

// plan returns the reconciler's next work. It also drops expired dead letters from
// the index, and hands over the list of forged ones.
func (x *index) plan(now int64) (plan reconcilePlan) {
	for _, p := range x.order {
		if p.origin == nil && !x.isDropped(p) && !x.isConsumed(p.id) && !x.admits(p.id, p.epoch) {
			plan.deadLetter = append(plan.deadLetter, p)
		}
	}
	for _, l := range x.deadLetters {
		switch {
		case now >= l.expiresAt:
			x.dropDeadLetter(l)
		case x.Transfers[l.id].To != "": // its new owner will erase it
		case x.Consumed.has(l.id):
			plan.erase = append(plan.erase, l)
		case !x.admits(l.id, l.epoch): // it stays a dead letter
		case l.requeued && x.pending[l.id] != nil:
			plan.erase = append(plan.erase, l)
		default:
			plan.requeue = append(plan.requeue, l)
		}
	}
	if len(x.forged) > 0 {
		plan.erase = append(plan.erase, deadLetter{copies: x.forged})
		x.forged = nil
	}
	slices.SortFunc(plan.requeue, func(a, b deadLetter) int { return cmp.Compare(a.copies[0].Sequence, b.copies[0].Sequence) })
	return plan
}

// purgeableKeys returns the subject keys that one purge can remove: those shared by
// several of writer's dead letters, all of which are in erase. See reconciler.subjectKey.
func (x *index) purgeableKeys(erase []deadLetter, writer string) map[string]bool {
	erasing := map[string]bool{} // by subject
	counts := map[string]int{}   // by key
	for _, l := range erase {
		for _, ref := range l.copies {
			erasing[ref.Subject] = true
			if origin := subjects.OriginOf(ref.Subject); origin.Writer == writer {
				counts[origin.Key]++
			}
		}
	}
	for _, l := range x.deadLetters {
		for _, ref := range l.copies {
			if !erasing[ref.Subject] {
				delete(counts, subjects.OriginOf(ref.Subject).Key)
			}
		}
	}
	keys := map[string]bool{}
	for key, count := range counts {
		if count > 1 {
			keys[key] = true
		}
	}
	return keys
}

// takeObsolete removes and returns the result messages that hold nothing pending.
// The caller must have received every message up to the sequence scanned. All of
// the session's messages below floor are obsolete, so they can be purged together.
func (x *index) takeObsolete(scanned uint64, now int64) (obsolete []bus.Ref, floor uint64) {
	needed := map[string]bool{} // by subject
	for _, p := range x.pending {
		if now >= p.expiresAt {
			x.drop(p)
		} else {
			needed[p.subject] = true
		}
	}
	floor = scanned + 1
	for subject, m := range x.messages {
		if needed[subject] || now < m.keepUntil || x.listsKeptBody(m) || m.ref.Sequence > scanned {
			floor = min(floor, m.ref.Sequence)
		} else {
			delete(x.messages, subject)
			obsolete = append(obsolete, m.ref)
		}
	}
	return obsolete, floor
}

func (x *index) listsKeptBody(m messageEntry) bool {
	return x.keepsBody != nil && slices.ContainsFunc(m.withBodies, x.keepsBody)
}
