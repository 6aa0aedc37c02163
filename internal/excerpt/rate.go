package excerpt

import (
	"slices"
	"strings"
)

// rating is what one line says, taken alone.
type rating struct {
	score  float64 // how strongly it says that something failed
	at     int     // the byte at which it does
	passes bool    // it is a good verdict
	fails  bool    // it is a bad one
	blank  bool
	// shape is the same for lines that differ only in numbers and paths.
	shape uint64
	// opening is the same for lines that begin alike: up to the word that gave the score,
	// or else in their indentation and first word.
	opening uint64
	// topic is the same for lines that share that word and the next two.
	topic uint64
	// firstWord is the same for lines with one prefix.
	firstWord uint64
}

// rater rates lines. It keeps its memory from one to the next.
type rater struct{ words []word }

// verdictScore is the least score of a stressed word for failure.
const verdictScore = 7

// maxRatedBytes is how much of each end of a very long line is rated.
const maxRatedBytes = 32 << 10

func (r *rater) rate(text string) rating {
	if len(text) > 2*maxRatedBytes {
		head := r.rate(text[:maxRatedBytes])
		tail := r.rate(text[len(text)-maxRatedBytes:])
		tail.at += len(text) - maxRatedBytes
		if tail.score > head.score {
			return tail
		}
		return head
	}
	r.words = appendWords(r.words[:0], text)
	s := sentence{text, r.words}
	if len(s.words) == 0 {
		return rating{blank: strings.TrimSpace(text) == ""}
	}
	score, key := s.strongest()
	label, isWarning := s.warningBefore(key)
	result := rating{
		score: score, at: s.words[key].start,
		shape: s.hash(0, len(s.words)), topic: s.hash(label, min(label+3, len(s.words))),
		opening: s.hash(0, label+1), firstWord: s.hash(0, s.firstFixed()+1),
	}
	if s.passes(key, score) {
		result.passes = true
		result.score = 0
		return result
	}
	result.fails = s.meaning(key) == fails && score >= verdictScore
	if s.hasLocation() && score > 0 {
		result.score += 2
	}
	if isWarning {
		result.score *= 0.3
	}
	if s.isLogged(key) && s.meaning(key) != fails {
		result.score *= 0.6
	}
	return result
}

// sentence is a line and its words.
type sentence struct {
	text  string
	words []word
}

func (s sentence) meaning(i int) meaning { return s.words[i].meaning }

// strongest returns the line's score, and the index of the word that counts most.
// If none speaks of failure, that is the first that does not vary.
func (s sentence) strongest() (score float64, key int) {
	key = s.firstFixed()
	others := 0.0
	for i := range s.words {
		weight := s.weight(i)
		if weight > score {
			key = i
		}
		others += min(weight, score)
		score = max(score, weight)
	}
	return score + min(others/2, 2), key
}

func (s sentence) firstFixed() int {
	return max(0, slices.IndexFunc(s.words, func(w word) bool { return !w.varies }))
}

// weight says how strongly one word speaks of failure. Tools stress their verdicts, and
// the same word in the middle of a sentence is more often part of a test's name.
func (s sentence) weight(i int) float64 {
	var weight float64
	switch s.meaning(i) {
	case hints:
		weight = 2
	case errs:
		weight = 4
	case fails:
		weight = 5
	default:
		return 0
	}
	switch count := s.count(i); {
	case count == "0" || count == "no" || count == "without":
		return 0
	case count != "": // a summary, which does not say what failed
		return weight * 0.8
	}
	stress := 0
	w := s.words[i]
	isVerdict := s.meaning(i) == fails && (i == len(s.words)-1 || s.isMark(i))
	for _, stressed := range []bool{w.isUpper(), s.isLabel(i), s.isFirst(i), isVerdict} {
		if stressed {
			stress++
		}
	}
	return weight * [...]float64{0.6, 1.4, 1.8, 1.8, 1.8}[stress]
}

// count returns the quantity in "3 failed", "no errors", "failures: 0" or "# fail 1", if any.
func (s sentence) count(i int) string {
	w := s.words[i]
	if i+1 < len(s.words) && s.words[i+1].isNumber() && w.lower != "ok" {
		next := s.words[i+1]
		isTally := i == 0 && len(s.words) == 2 || strings.HasSuffix(w.lower, "s") || w.lower == "failed" || next.text == "0"
		if isTally && next.start-w.end() <= 2 {
			return next.text
		}
	}
	if i > 0 && s.text[s.words[i-1].end():w.start] == " " && !s.isLabel(i) && !w.isUpper() {
		if before := s.words[i-1]; before.isNumber() || before.lower == "no" || before.lower == "without" {
			return before.lower
		}
	}
	return ""
}

// isLabel reports whether a word introduces a message, as in "error:", "error[E01]:",
// "[error]" and "error TS01:".
func (s sentence) isLabel(i int) bool {
	rest := s.text[s.words[i].end():]
	if i+1 < len(s.words) && s.words[i+1].isUpper() && strings.HasPrefix(s.text[s.words[i+1].end():], ":") {
		return true
	}
	return rest != "" && strings.IndexByte(":[]!", rest[0]) >= 0 && !strings.HasPrefix(rest, "::")
}

// isMark reports whether a word is like "✓", "✖" or the "ok" of "not ok", and near enough to
// the start to be the line's verdict, even behind a prefix that names its process.
func (s sentence) isMark(i int) bool {
	const maxPrefix = 4
	return i <= maxPrefix && (s.words[i].text == "ok" || !startsWithLetter(s.words[i].text))
}

// isFirst reports whether a word, or its phrase, opens the message. Only numbers, times,
// places and the name of a program ("cp:") may come before it.
func (s sentence) isFirst(i int) bool {
	const maxPrefix = 8
	if i > 0 && phrases[[2]string{s.words[i-1].lower, s.words[i].lower}] != neutral {
		i--
	}
	if i > maxPrefix {
		return false
	}
	for at, w := range s.words[:i] {
		isProgram := w.start == 0 && s.meaning(at) == neutral && s.text[w.end()] == ':'
		if !isProgram && !w.varies && !strings.Contains(w.text, ".") {
			return false
		}
	}
	return true
}

// passes reports whether the line gives a good verdict, whatever the name beside it says.
// The word at key speaks most of failure, and gave the line its score.
func (s sentence) passes(key int, score float64) bool {
	last := len(s.words) - 1
	for last > 0 && s.words[last].varies { // a duration or a percentage
		last--
	}
	followsDots := strings.HasSuffix(strings.TrimRight(s.text[:s.words[last].start], " "), "..")
	if s.isGoodVerdict(0) || followsDots && s.isGoodVerdict(last) {
		return !s.countsFailures(key, score)
	}
	isStressed := score > 0 && (s.words[key].isUpper() || s.isFirst(key) || s.isMark(key) || s.isLabel(key))
	for i, w := range s.words {
		if isStressed && i == key { // what follows is its message: "error: the status is not OK"
			return false
		}
		if s.isGoodVerdict(i) && (s.isFirst(i) || s.isMark(i) || w.isUpper() || i == last) {
			return !s.countsFailures(key, score) && !s.hasLocation()
		}
	}
	return false
}

func (s sentence) isGoodVerdict(i int) bool {
	return s.meaning(i) == passes && (s.words[i].lower != "run" || s.words[i].isUpper())
}

// countsFailures reports whether the line is a summary such as "9 passed, 1 failed".
func (s sentence) countsFailures(key int, score float64) bool {
	return score > 0 && s.meaning(key) == fails && s.count(key) != "" && s.words[0].lower != "ok"
}

// warningBefore returns the index of a word before key that marks the line as a warning, or else key.
func (s sentence) warningBefore(key int) (index int, found bool) {
	for i, w := range s.words[:key] {
		isWarning := meanings[w.lower] == warns || strings.HasSuffix(w.text, "Warning")
		if isWarning && (w.isUpper() || s.isLabel(i) || s.isFirst(i)) {
			return i, true
		}
	}
	return key, false
}

// hasLocation reports whether the line names a place in a file, as in "a.c:12", "a.ts(12," or "line 12".
func (s sentence) hasLocation() bool {
	for i, number := range s.words[1:] {
		before := s.words[i]
		between := s.text[before.end():number.start]
		isFile := strings.Contains(before.text, ".") && (between == ":" || between == "(" || between == ":[")
		if (isFile || before.lower == "line") && number.isNumber() {
			return true
		}
	}
	return false
}

// isLogged reports whether a time of day comes before the word at key. Programs log
// errors that they go on to handle.
func (s sentence) isLogged(key int) bool {
	for i := 1; i < key; i++ {
		w := s.words[i]
		if len(w.text) == 2 && w.isNumber() && s.text[w.start-1] == ':' && s.text[w.end()] == ':' && !strings.Contains(s.words[i-1].text, ".") {
			return true
		}
	}
	return false
}

// hash sums up the indentation and a range of the words, apart from those that vary.
func (s sentence) hash(from, to int) uint64 {
	const maxIndent = 2 // deeper indentation often only aligns numbers
	sum := mix(0, s.text[:min(s.words[0].start, maxIndent)])
	for _, w := range s.words[from:to] {
		if !w.varies {
			sum = mix(sum, w.text)
		}
	}
	end := s.words[to-1].end()
	return mix(sum, s.text[end:min(end+1, len(s.text))])
}

// mix adds text to a hash, in the manner of FNV. Package hash/fnv would allocate for every line.
func mix(sum uint64, text string) uint64 {
	const prime = 1099511628211
	for i := range len(text) {
		sum = (sum ^ uint64(text[i])) * prime
	}
	return sum
}
