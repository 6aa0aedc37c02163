package watch

import (
	"bytes"
	"encoding/binary"
	"regexp/syntax"
	"slices"
	"sync"
	"unicode"
	"unicode/utf8"
)

// words are fixed strings, at least one of which is in every match of a pattern. Looking
// for them is many times faster than running the pattern. If there are none, any text may match.
type words []word

type word struct {
	text []byte
	// folded says that letter case does not count. text has then been through fold.
	folded bool
}

// maxWords bounds the passes over the output that are made while the job waits.
const maxWords = 12

// wordsOf returns the words of a valid expression.
func wordsOf(expression string) words {
	parsed, err := syntax.Parse(expression, syntax.Perl)
	if err != nil {
		return nil
	}
	return required(parsed)
}

func required(re *syntax.Regexp) words {
	switch op := re.Op; {
	case op == syntax.OpLiteral:
		return literal(re.Rune, re.Flags&syntax.FoldCase != 0)
	case op == syntax.OpCapture, op == syntax.OpPlus, op == syntax.OpRepeat && re.Min > 0:
		return required(re.Sub[0])
	case op == syntax.OpConcat:
		var best words
		for _, part := range re.Sub {
			if found := required(part); found.shortest() > best.shortest() {
				best = found
			}
		}
		return best
	case op == syntax.OpAlternate:
		var all words
		for _, choice := range re.Sub {
			found := required(choice)
			all = append(all, found...)
			if len(found) == 0 || len(all) > maxWords {
				return nil
			}
		}
		return all
	}
	return nil
}

// literal returns the start of a literal, as far as its bytes are certain.
func literal(runes []rune, folded bool) words {
	uncertain := func(r rune) bool {
		// The replacement character also matches bytes that are not UTF-8.
		return r == utf8.RuneError || folded && r >= utf8.RuneSelf && unicode.SimpleFold(r) != r
	}
	if i := slices.IndexFunc(runes, uncertain); i >= 0 {
		runes = runes[:i]
	}
	if len(runes) == 0 {
		return nil
	}
	text := []byte(string(runes))
	if folded {
		text = fold(nil, text)
	}
	return words{{text: text, folded: folded}}
}

func (w words) shortest() int {
	if len(w) == 0 {
		return 0
	}
	return len(slices.MinFunc(w, func(a, b word) int { return len(a.text) - len(b.text) }).text)
}

var foldBuffers = sync.Pool{New: func() any { return new([]byte) }}

// Unicode makes these two characters the same letters as k and s.
var kelvinSign, longS = []byte("\u212a"), []byte("\u017f")

// foundIn reports whether text may hold a match. It never wrongly says no.
func (w words) foundIn(text []byte) bool {
	if len(w) == 0 || w.anyIn(text, false) {
		return true
	}
	if !w.anyFolded() {
		return false
	}
	buffer := foldBuffers.Get().(*[]byte)
	defer foldBuffers.Put(buffer)
	*buffer = fold(*buffer, text)
	return w.anyIn(*buffer, true) || w.mayBeSpeltOtherwise(text)
}

func (w words) anyFolded() bool {
	return slices.ContainsFunc(w, func(each word) bool { return each.folded })
}

// mayBeSpeltOtherwise reports whether text may have a word in other bytes than fold expects.
func (w words) mayBeSpeltOtherwise(text []byte) bool {
	return w.anyFolded() && (bytes.Contains(text, kelvinSign) || bytes.Contains(text, longS))
}

func (w words) anyIn(text []byte, folded bool) bool {
	for _, each := range w {
		if each.folded == folded && bytes.Contains(text, each.text) {
			return true
		}
	}
	return false
}

// fold copies text into buffer, and sets in every byte the bit that makes an ASCII letter
// lower case. Some other bytes become equal too, which only costs a needless search.
func fold(buffer, text []byte) []byte {
	const caseBit, caseBits = 0x20, 0x2020202020202020
	buffer = append(buffer[:0], text...)
	rest := buffer
	for ; len(rest) >= 8; rest = rest[8:] {
		binary.LittleEndian.PutUint64(rest, binary.LittleEndian.Uint64(rest)|caseBits)
	}
	for i := range rest {
		rest[i] |= caseBit
	}
	return buffer
}
