package screen

import (
	"strings"
	"unicode/utf8"
)

// Head returns the first n characters of text.
func Head(text string, n int) string {
	for at := range text {
		n--
		if n < 0 {
			return text[:at]
		}
	}
	return text
}

// Tail returns the last n characters of text.
func Tail(text string, n int) string {
	at := len(text)
	for ; n > 0 && at > 0; n-- {
		_, size := utf8.DecodeLastRuneInString(text[:at])
		at -= size
	}
	return text[at:]
}

// TailBytes returns the whole characters in the last n bytes of text.
func TailBytes(text string, n int) string {
	at := max(0, len(text)-n)
	for at < len(text) && !utf8.RuneStart(text[at]) {
		at++
	}
	return strings.Clone(text[at:])
}

// WholeRunes returns the length of p without the incomplete UTF-8 character at its end,
// if any.
func WholeRunes(p []byte) int {
	for at := len(p) - 1; at >= max(0, len(p)-utf8.UTFMax+1); at-- {
		if utf8.RuneStart(p[at]) {
			if !utf8.FullRune(p[at:]) {
				return at
			}
			break
		}
	}
	return len(p)
}
