package delivery

import (
	"cmp"
	"slices"

	"github.com/jobcar/jobcar/internal/ids"
)

// idSet is a set of ids. An id is a series and a number in it (see package ids),
// and the set keeps ranges of numbers for each series. So its size depends on the
// gaps, which are the unconsumed results, and not on how many ids it holds.
type idSet map[string]*idRanges

// idRanges is the members of one series.
type idRanges struct {
	Spans     []span `json:"spans"` // in ascending order, with a gap between any two
	UpdatedAt int64  `json:"at"`
}

// span is the first and the last number of a range.
type span [2]uint64

// search returns the index of the first span that ends at or after n.
func (r *idRanges) search(n uint64) int {
	i, _ := slices.BinarySearchFunc(r.Spans, n, func(s span, n uint64) int { return cmp.Compare(s[1], n) })
	return i
}

func (s idSet) has(id string) bool {
	series, n, _ := ids.Split(id)
	r := s[series]
	if r == nil {
		return false
	}
	i := r.search(n)
	return i < len(r.Spans) && r.Spans[i][0] <= n
}

// add inserts id at the given time. It ignores an id that is empty or malformed.
func (s idSet) add(id string, at int64) {
	series, n, ok := ids.Split(id)
	if !ok {
		return
	}
	if s[series] == nil {
		s[series] = &idRanges{}
	}
	r := s[series]
	r.UpdatedAt = max(r.UpdatedAt, at)

	// Merge n with every span that contains it or is next to it.
	merged := span{n, n}
	from := r.search(n - 1)
	to := from
	for ; to < len(r.Spans) && r.Spans[to][0] <= n+1; to++ {
		merged = span{min(merged[0], r.Spans[to][0]), max(merged[1], r.Spans[to][1])}
	}
	r.Spans = slices.Replace(r.Spans, from, to, merged)
}
