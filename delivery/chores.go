package delivery

import (
	"cmp"
	"slices"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

// This is the part of the book that decides what to move and to remove.

// noteLetter adds a copy of a dead letter. That of the latest epoch counts.
func (b *book) noteLetter(l letter) {
	known, found := b.letters[l.id]
	switch {
	case slices.ContainsFunc(known.copies, func(at bus.Ref) bool { return at.Subject == l.copies[0].Subject }):
		return
	case found && l.epoch < known.epoch:
		known.copies = slices.Concat(known.copies, l.copies)
		l = known
	default:
		l.copies = slices.Concat(l.copies, known.copies)
	}
	b.letters[l.id] = l
	b.held = b.held + l.bytes - known.bytes
}

// dropLetter forgets the copies in l. Any that came since are left for the next round.
func (b *book) dropLetter(l letter) {
	known := b.letters[l.id]
	known.copies = slices.DeleteFunc(slices.Clone(known.copies), func(at bus.Ref) bool { return slices.Contains(l.copies, at) })
	b.letters[l.id] = known
	if len(known.copies) == 0 {
		delete(b.letters, l.id)
		b.held -= known.bytes
	}
}

// chores is what it takes to bring the dead letters in line with the state.
type chores struct {
	bury          []*pending
	revive, erase []letter
}

func (b *book) chores(now int64) (todo chores) {
	for _, p := range b.order {
		if !b.gone(p) && !b.consumed(p.id) && !b.admits(p.id, p.epoch) {
			todo.bury = append(todo.bury, p)
		}
	}
	for _, l := range b.letters {
		switch {
		case now >= l.expiresAt:
			b.dropLetter(l)
		case b.Transfers[l.id].To != "": // its new owner will erase it
		case b.Consumed.has(l.id):
			todo.erase = append(todo.erase, l)
		case b.admits(l.id, l.epoch) && l.revived && b.pending[l.id] != nil:
			todo.erase = append(todo.erase, l)
		case b.admits(l.id, l.epoch):
			todo.revive = append(todo.revive, l)
		}
	}
	if len(b.rejected) > 0 {
		todo.erase = append(todo.erase, letter{copies: b.rejected})
		b.rejected = nil
	}
	slices.SortFunc(todo.revive, func(x, y letter) int { return cmp.Compare(x.copies[0].Sequence, y.copies[0].Sequence) })
	return todo
}

// wholeGroups returns the keys of the groups of writer's letters that are all among
// those to erase. See Inbox.letterKey.
func (b *book) wholeGroups(erase []letter, writer string) map[string]bool {
	going := map[string]bool{}
	sizes := map[string]int{}
	for _, l := range erase {
		for _, at := range l.copies {
			going[at.Subject] = true
			if from := subjects.OriginOf(at.Subject); from.Writer == writer {
				sizes[from.Key]++
			}
		}
	}
	for _, l := range b.letters {
		for _, at := range l.copies {
			if !going[at.Subject] {
				delete(sizes, subjects.OriginOf(at.Subject).Key)
			}
		}
	}
	groups := map[string]bool{}
	for key, size := range sizes {
		if size > 1 {
			groups[key] = true
		}
	}
	return groups
}

// spent forgets and returns the parcels that hold nothing of use, given that every
// message up to scanned has been received. Below floor there are no others.
func (b *book) spent(scanned uint64, now int64) (spent []bus.Ref, floor uint64) {
	floor = scanned + 1
	needed := map[string]bool{}
	for _, p := range b.pending {
		if now >= p.expiresAt {
			b.drop(p)
		} else {
			needed[p.subject] = true
		}
	}
	for subject, m := range b.parcels {
		if needed[subject] || now < m.keepUntil || m.at.Sequence > scanned {
			floor = min(floor, m.at.Sequence)
		} else {
			delete(b.parcels, subject)
			spent = append(spent, m.at)
		}
	}
	return spent, floor
}
