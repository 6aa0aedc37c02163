package protocol

import (
	"time"

	"github.com/jobcar/jobcar/codec"
)

// Millis converts a parameter in milliseconds. It stops at about a century,
// where a longer time would overflow.
func Millis(ms int64) time.Duration { return time.Duration(min(ms, 1<<42)) * time.Millisecond }

// OrNil returns a pointer to v, or nil for the zero value.
func OrNil[T comparable](v T) *T {
	var zero T
	if v == zero {
		return nil
	}
	return &v
}

// Cut returns the page of all that p selects.
func Cut[T any](all []T, p codec.Paging) ([]T, codec.Page) {
	rest := all[min(p.Offset, len(all)):]
	page := append([]T{}, rest[:min(p.Limit, len(rest))]...)
	return page, p.Page(len(page), len(all))
}
