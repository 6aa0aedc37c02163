package mask

import "slices"

// span is a range of a stream's bytes, by their offsets.
type span struct{ start, end int64 }

// finder finds secrets in a stream: in its exact bytes, and in those that a person sees.
type finder struct {
	exact, seen []*matcher
	size        int64 // of the stream so far
	filter      escapeFilter
	// offsets are those of the last seen bytes, as far back as an unfinished match reaches.
	offsets []int64
}

func newFinder(secrets []string) *finder {
	f := &finder{}
	for _, form := range forms(secrets) {
		if form != "" {
			f.exact = append(f.exact, newMatcher([]byte(form)))
		}
		if seen := visiblePart(form); len(seen) > 0 {
			f.seen = append(f.seen, newMatcher(seen))
		}
	}
	return f
}

// find reads the next bytes of the stream, and appends the secrets that end in them to spans.
func (f *finder) find(p []byte, spans []span) []span {
	for _, m := range f.exact {
		m.scan(p, func(last int) {
			end := f.size + int64(last) + 1
			spans = append(spans, span{end - int64(len(m.text)), end})
		})
	}

	earlier := len(f.offsets)
	seen := make([]byte, 0, len(p))
	for i, b := range p {
		if f.filter.visible(b) {
			seen = append(seen, b)
			f.offsets = append(f.offsets, f.size+int64(i))
		}
	}
	unfinished := 0
	for _, m := range f.seen {
		m.scan(seen, func(last int) {
			last += earlier
			spans = append(spans, span{f.offsets[last+1-len(m.text)], f.offsets[last] + 1})
		})
		unfinished = max(unfinished, m.matched)
	}
	f.offsets = slices.Delete(f.offsets, 0, len(f.offsets)-unfinished)
	f.size += int64(len(p))
	return spans
}

// undecidedFrom returns the first offset at which a secret may have begun and not yet ended.
func (f *finder) undecidedFrom() int64 {
	from := f.size
	if len(f.offsets) > 0 {
		from = f.offsets[0]
	}
	for _, m := range f.exact {
		from = min(from, f.size-int64(m.matched))
	}
	return from
}

// undecidedLength returns the most bytes of any secret's beginning that the stream ends with.
func (f *finder) undecidedLength() (length int) {
	for _, m := range slices.Concat(f.exact, f.seen) {
		length = max(length, m.matched)
	}
	return length
}
