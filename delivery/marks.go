package delivery

import (
	"cmp"
	"slices"

	"github.com/jobcar/jobcar/internal/ids"
)

// marks is a set of ids, kept as ranges within each series. Its size follows
// the gaps, which are the unconsumed results, and not the number consumed.
type marks map[string]*series

type series struct {
	Spans   []span `json:"spans"` // ascending, and never touching
	Touched int64  `json:"at"`
}

// span is a range that includes both ends.
type span [2]uint64

// search returns the first span that ends at or after n.
func (s *series) search(n uint64) int {
	i, _ := slices.BinarySearchFunc(s.Spans, n, func(sp span, n uint64) int { return cmp.Compare(sp[1], n) })
	return i
}

func (m marks) has(id string) bool {
	origin, n, _ := ids.Split(id)
	s := m[origin]
	if s == nil {
		return false
	}
	i := s.search(n)
	return i < len(s.Spans) && s.Spans[i][0] <= n
}

func (m marks) add(id string, at int64) {
	origin, n, ok := ids.Split(id)
	if !ok {
		return
	}
	if m[origin] == nil {
		m[origin] = &series{}
	}
	s := m[origin]
	s.Touched = max(s.Touched, at)
	merged := span{n, n}
	from := s.search(n - 1)
	to := from
	for ; to < len(s.Spans) && s.Spans[to][0] <= n+1; to++ {
		merged = span{min(merged[0], s.Spans[to][0]), max(merged[1], s.Spans[to][1])}
	}
	s.Spans = slices.Replace(s.Spans, from, to, merged)
}
