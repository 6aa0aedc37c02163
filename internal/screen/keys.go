package screen

import (
	"strings"
	"unicode/utf8"
)

// Key returns what an xterm sends for a key: one with a name, a single
// character, or either of them with Ctrl or Alt. Names are of any case.
func Key(name string) (sequence string, known bool) {
	if rest, ok := modified(name, "alt", "meta", "m"); ok {
		sequence, known = keyWithoutAlt(rest)
		return "\x1b" + sequence, known
	}
	return keyWithoutAlt(name)
}

// ApplicationKey returns the code of a cursor key under ApplicationKeys, and whether it is one.
func ApplicationKey(sequence string) (string, bool) {
	final, ok := strings.CutPrefix(sequence, "\x1b[")
	return "\x1bO" + final, ok && len(final) == 1 && strings.Contains("ABCDHF", final)
}

func keyWithoutAlt(name string) (sequence string, known bool) {
	if utf8.RuneCountInString(name) == 1 {
		return name, true
	}
	rest, ok := modified(name, "ctrl", "control", "c")
	if !ok {
		rest, ok = strings.CutPrefix(name, "^")
	}
	rest = strings.ToUpper(rest)
	if ok && len(rest) == 1 && '@' <= rest[0] && rest[0] <= '_' {
		return string(rune(rest[0] - '@')), true
	}
	wanted := strings.NewReplacer("-", "", "_", "", "+", "").Replace(strings.ToLower(name))
	for _, key := range namedKeys {
		if key.name == wanted {
			return key.sequence, true
		}
	}
	return "", false
}

// modified returns the key that follows any spelling of a modifier.
func modified(name string, spellings ...string) (key string, ok bool) {
	if at := strings.IndexAny(name, "-+_"); at > 0 {
		for _, spelling := range spellings {
			if strings.EqualFold(name[:at], spelling) {
				return name[at+1:], true
			}
		}
	}
	return "", false
}

var namedKeys = [...]struct{ name, sequence string }{
	{"enter", "\r"}, {"return", "\r"}, {"tab", "\t"}, {"shifttab", "\x1b[Z"}, {"space", " "}, {"escape", "\x1b"}, {"esc", "\x1b"},
	{"backspace", "\x7f"}, {"delete", "\x1b[3~"}, {"insert", "\x1b[2~"},
	{"up", "\x1b[A"}, {"down", "\x1b[B"}, {"right", "\x1b[C"}, {"left", "\x1b[D"},
	{"home", "\x1b[H"}, {"end", "\x1b[F"}, {"pageup", "\x1b[5~"}, {"pagedown", "\x1b[6~"},
	{"f1", "\x1bOP"}, {"f2", "\x1bOQ"}, {"f3", "\x1bOR"}, {"f4", "\x1bOS"}, {"f5", "\x1b[15~"}, {"f6", "\x1b[17~"},
	{"f7", "\x1b[18~"}, {"f8", "\x1b[19~"}, {"f9", "\x1b[20~"}, {"f10", "\x1b[21~"}, {"f11", "\x1b[23~"}, {"f12", "\x1b[24~"},
}
