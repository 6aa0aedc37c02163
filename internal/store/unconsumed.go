package store

import "github.com/jobcar/jobcar/codec"

// Unconsumed returns the settled records whose results have not been consumed. It
// decodes none of the others, which are most.
func (s *Store) Unconsumed() (recs []Record, err error) {
	var ids []string
	err = s.query(func(view snapshot) error {
		consumed := map[string]bool{}
		view.ids(string(Consumed), func(id string) bool {
			consumed[id] = true
			return true
		})
		view.ids(string(ByExpiry), func(id string) bool {
			if !consumed[id] {
				ids = append(ids, id)
			}
			return true
		})
		return nil
	})
	for _, id := range ids {
		rec, unread := s.Get(id)
		if unread == nil {
			recs = append(recs, rec)
		} else if !codec.NotFound.Is(unread) {
			return nil, unread
		}
	}
	return recs, err
}
