package watch

import (
	"encoding/binary"
	"slices"
)

// filter looks for a pattern's words in a large text, with one pass for all of them.
//
// It samples three bytes at every stride bytes. Any word in the text covers one such
// sample within its first stride positions. So the text needs a closer look only around
// a sample that is, in some word, at one of those positions.
type filter struct {
	words   words
	stride  int // 0 if sampling would be no faster than words.foundIn
	longest int
	samples *[1 << sampleBits]bool // by hashSample
}

const (
	sampleBytes = 3
	sampleBits  = 14
)

// hashSample hashes the first sampleBytes of text, whatever their case. text must have one byte more.
func hashSample(text []byte) uint32 {
	const firstThree, caseBits, multiplier = 0xffffff, 0x202020, 0x9e3779b1
	return (binary.LittleEndian.Uint32(text)&firstThree | caseBits) * multiplier >> (32 - sampleBits)
}

func newFilter(w words) filter {
	f := filter{words: w}
	// For one exact word, package bytes is faster.
	if w.shortest() <= sampleBytes || len(w) == 1 && !w[0].folded {
		return f
	}
	f.stride = w.shortest() - sampleBytes + 1
	f.samples = new([1 << sampleBits]bool)
	for _, each := range w {
		f.longest = max(f.longest, len(each.text))
		padded := append(slices.Clone(each.text), 0)
		for i := range f.stride {
			f.samples[hashSample(padded[i:])] = true
		}
	}
	return f
}

// mayMatch reports whether text may hold a match. It never wrongly says no.
func (f *filter) mayMatch(text []byte) bool {
	if f.stride == 0 {
		return f.words.foundIn(text)
	}
	// After so many closer looks, one at the whole text is cheaper.
	looksLeft := len(text) / 64
	for i := f.nextSample(text, 0); i < len(text)-sampleBytes; i = f.nextSample(text, i+f.stride) {
		if looksLeft == 0 {
			return f.words.foundIn(text)
		}
		looksLeft--
		if f.words.foundIn(text[max(0, i-f.stride):min(len(text), i+f.longest)]) {
			return true
		}
	}
	return f.words.foundIn(text[max(0, len(text)-f.longest):]) || f.words.mayBeSpeltOtherwise(text)
}

// nextSample returns the position, from i on, of the first sample that is in a word. If
// there is none, it returns one that is too near the end to be sampled.
func (f *filter) nextSample(text []byte, i int) int {
	samples, stride := f.samples, f.stride
	for ; i < len(text)-sampleBytes; i += stride {
		if samples[hashSample(text[i:i+sampleBytes+1])] {
			break
		}
	}
	return i
}
