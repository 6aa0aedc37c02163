package mask

import "bytes"

// matcher finds one text in a stream, by the Knuth-Morris-Pratt algorithm.
type matcher struct {
	text []byte
	// fallback[n] is the length of the longest proper suffix of text[:n] that also begins text.
	fallback []int
	// matched is how many bytes of text the stream ends with.
	matched int
}

func newMatcher(text []byte) *matcher {
	m := &matcher{text: text, fallback: make([]int, len(text)+1)}
	for n := 2; n <= len(text); n++ {
		m.fallback[n] = m.next(m.fallback[n-1], text[n-1])
	}
	return m
}

// next returns how many bytes are matched after b, if that many were matched before it.
func (m *matcher) next(matched int, b byte) int {
	for matched > 0 && m.text[matched] != b {
		matched = m.fallback[matched]
	}
	if m.text[matched] == b {
		matched++
	}
	return matched
}

// scan reads the next bytes of the stream, and calls found with the index in p of the
// last byte of each occurrence. Occurrences may overlap.
func (m *matcher) scan(p []byte, found func(last int)) {
	for i := 0; i < len(p); i++ {
		if m.matched == 0 {
			skip := bytes.IndexByte(p[i:], m.text[0])
			if skip < 0 {
				return
			}
			i += skip
		}
		m.matched = m.next(m.matched, p[i])
		if m.matched == len(m.text) {
			found(i)
			m.matched = m.fallback[m.matched]
		}
	}
}
