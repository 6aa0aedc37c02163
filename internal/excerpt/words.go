package excerpt

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// meaning is what a word says about the line that has it.
type meaning int

const (
	neutral meaning = iota
	passes          // the line is about something that went well, or has only begun
	warns           // it is a warning or a remark
	hints           // it may describe a failure
	errs            // it names an error, which need not have ended the run
	fails           // it says that something failed
)

// vocabulary has the words and marks that tools share, in lower case.
var vocabulary = map[meaning]string{
	passes: "ok pass passed run skip skipped xfail xfailed ✓ ✔ √ ✅",
	warns:  "warning warn deprecated deprecation note notice info debug trace hint help",
	hints: "expected expecting unexpected actual received got want wanted cannot can't couldn't unable undefined undeclared " +
		"unresolved unbound denied refused rejected invalid illegal missing mismatch timeout timed exceeded conflict violates " +
		"corrupt corrupted unrecognized unsupported unreachable unknown forbidden unauthorized errors fails caused",
	errs: "error err exception uncaught unhandled traceback assert assertion critical severe",
	fails: "fail failed failure failures failing panic panicked fatal abort aborted aborting crashed killed died segfault " +
		"segmentation deadlock ✖ ✗ ✘ ✕ × ❌ ⨯ ●",
}

var meanings = func() map[string]meaning {
	all := map[string]meaning{}
	for m, words := range vocabulary {
		for word := range strings.FieldsSeq(words) {
			all[word] = m
		}
	}
	return all
}()

// phrases are pairs of words that mean more than either does alone.
var phrases = map[[2]string]meaning{
	{"not", "ok"}: fails, {"core", "dumped"}: fails, {"data", "race"}: fails, {"of", "memory"}: errs, {"stack", "overflow"}: errs,
	{"not", "found"}: hints, {"no", "such"}: hints, {"could", "not"}: hints, {"no", "space"}: hints, {"not", "permitted"}: hints,
	{"not", "exist"}: hints, {"not", "defined"}: hints, {"undefined", "reference"}: errs,
}

// word is a word, name, path or mark in a line.
type word struct {
	text  string
	lower string
	start int
	// varies says that the word is likely to differ between two lines of the same kind.
	varies bool
	// meaning is that of the phrase that it ends, or else its own.
	meaning meaning
}

// newWord returns the word at text[start:end], which follows the earlier ones.
func newWord(earlier []word, text string, start, end int) word {
	w := word{text: text[start:end], start: start}
	w.lower = strings.ToLower(w.text)
	w.varies = strings.ContainsFunc(w.text, func(r rune) bool { return r == '/' || '0' <= r && r <= '9' })
	if len(earlier) > 0 {
		w.meaning = phrases[[2]string{earlier[len(earlier)-1].lower, w.lower}]
	}
	if w.meaning == neutral {
		w.meaning = meanings[w.lower]
	}
	if w.meaning == neutral && w.namesErrorType() {
		w.meaning = errs
	}
	return w
}

func (w word) end() int { return w.start + len(w.text) }

func (w word) isUpper() bool { return w.text != w.lower && w.text == strings.ToUpper(w.text) }

func (w word) isNumber() bool { return strings.Trim(w.text, "0123456789") == "" }

// namesErrorType reports whether the word is like KeyError or java.io.IOException.
func (w word) namesErrorType() bool {
	return strings.HasSuffix(w.text, "Error") || strings.HasSuffix(w.text, "Exception") || strings.HasSuffix(w.text, "Sanitizer")
}

// appendWords splits a line. Names and paths stay whole, so that handles_error and
// src/error.c do not say "error".
func appendWords(words []word, text string) []word {
	for at := 0; at < len(text); {
		r, size := utf8.DecodeRuneInString(text[at:])
		end := at + size
		switch {
		case isLetter(r) || r == '/' || r == '-' && startsWithLetter(text[end:]):
			end = endOfWord(text, end)
		case r < utf8.RuneSelf || meanings[text[at:end]] == neutral:
			at = end
			continue
		}
		words = append(words, newWord(words, text, at, end))
		at = end
	}
	return words
}

func endOfWord(text string, at int) int {
	for at < len(text) {
		r, size := utf8.DecodeRuneInString(text[at:])
		joins := r == '.' || r == '-' || r == '/' || r == '\\' || r == '\''
		if !isLetter(r) && (!joins || !startsWithLetter(text[at+size:])) {
			break
		}
		at += size
	}
	return at
}

// isLetter also counts the digits and the underscore.
func isLetter(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) }

func startsWithLetter(text string) bool {
	r, _ := utf8.DecodeRuneInString(text)
	return isLetter(r)
}
