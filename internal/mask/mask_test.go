package mask

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
)

const secret = "hunter2-s3cr3t"

func expect(t *testing.T, got []byte, want string) {
	t.Helper()
	if string(got) != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestText(t *testing.T) {
	const key = "-----BEGIN KEY-----\nMIIEvQIBADANBg\n}\n-----END KEY-----\n"
	for _, c := range []struct{ secret, text, want string }{
		{secret, "a " + secret + " b " + secret, "a *** b ***"},
		{secret, "hunter2-s3cr3", "hunter2-s3cr3"},
		{secret, "hunter2-" + secret, "hunter2-***"},
		{secret, "\x1b[31mhunter\x1b[m\x1b(B\x1b[K2-s3\rcr3t!", "\x1b[31m***!"},
		{secret, "\x1b]0;" + secret + "\a", "\x1b]0;***\a"},
		{secret, "\x1b[" + secret, "\x1b[***"},
		{" " + secret + "\n", secret + "\n", "***\n"},
		{"abab", "ababab", "***"},
		{"", "text", "text"},
		{" \n", "a \nb", "a \nb"},
		{`a"b\c`, `{"k":"a\"b\\c"}`, `{"k":"***"}`},
		{key, strings.ReplaceAll(key, "\n", "\r\n"), "***\r\n"},
		{key, "> MIIEvQIBADANBg\n> }\n", "> ***\n> }\n"},
	} {
		expect(t, []byte(Text([]string{c.secret}, c.text)), c.want)
	}
}

func TestPause(t *testing.T) {
	s := NewStream([]string{secret})
	expect(t, s.Next([]byte("Which path")), "Which pat")
	expect(t, s.Pause(), "")
	expect(t, s.Next([]byte(secret[1:]+"\n")), "***\n")

	expect(t, s.Next([]byte("Which path")), "Which pat")
	expect(t, s.Pause(), "")
	expect(t, s.Next([]byte("?\n")), "h?\n")

	// Without a Marker, nothing would show that this line waits for an answer.
	expect(t, s.Next([]byte("\x1b[1m hun")), "\x1b[1m ")
	expect(t, s.Pause(), Marker)
	expect(t, s.Next([]byte(secret[3:]+"\n")), "\n")

	expect(t, s.Next([]byte("Ask hunter")), "Ask ")
	expect(t, s.Pause(), Marker)
	expect(t, s.Pause(), "")
	expect(t, s.Next([]byte("2-s3cr3t\n")), "\n")

	expect(t, s.Next([]byte("hunter")), "")
	expect(t, s.Pause(), Marker)
	expect(t, s.Next([]byte("s\n")), "hunters\n")
}

func TestHeldTextIsBounded(t *testing.T) {
	s := NewStream([]string{secret})
	s.Next([]byte("h" + strings.Repeat("\x1b[K", maxHeld)))
	if len(s.held) > maxHeld {
		t.Errorf("%d bytes are held", len(s.held))
	}
}

func TestTranscript(t *testing.T) {
	secrets := []string{"pä<ss>\"word\""}
	const line = `{"text":"a\tb","more":"is p\u00e4\u003css>\"word\"."}` + "\n"
	expect(t, Transcript(secrets, []byte(line+"plain "+secrets[0]), true), `{"text":"a\tb","more":"is ***."}`+"\nplain ***")
	expect(t, Transcript(secrets, []byte("so far pä<s"), false), "so far ")
	expect(t, Transcript(secrets, []byte("so far pä<s"), true), "so far pä<s")

	nested, _ := json.Marshal(string(quote(secrets[0])))
	expect(t, Transcript(secrets, nested, true), `"\"***\""`)
}

func TestVariableIsReadBackAndMasked(t *testing.T) {
	secrets := []string{"two\nlines", `"quoted"`}
	name, value, _ := strings.Cut(Variable(secrets), "=")
	t.Setenv(name, value)
	expect(t, []byte(strings.Join(FromEnvironment(), "|")), strings.Join(secrets, "|"))
	expect(t, []byte(Text(secrets, value)), `["***","***"]`)
}

func randomText(r *rand.Rand, pieces []string, most int) string {
	var text strings.Builder
	for range 1 + r.IntN(most) {
		text.WriteString(pieces[r.IntN(len(pieces))])
	}
	return text.String()
}

// slowMask is what a Stream must do to a text without escape sequences.
func slowMask(secrets []string, text string) string {
	var out strings.Builder
	maskedTo := 0
	for i := range len(text) {
		free := i >= maskedTo
		for _, s := range secrets {
			if strings.HasPrefix(text[i:], s) {
				maskedTo = max(maskedTo, i+len(s))
			}
		}
		if i >= maskedTo {
			out.WriteByte(text[i])
		} else if free {
			out.WriteString(Marker)
		}
	}
	return out.String()
}

// feed gives a text to a new Stream in random pieces, and calls between after each.
func feed(r *rand.Rand, secrets []string, text string, between func(*Stream) []byte) string {
	s := NewStream(secrets)
	var out []byte
	for text != "" {
		n := 1 + r.IntN(min(len(text), 6))
		out = append(out, s.Next([]byte(text[:n]))...)
		out = append(out, between(s)...)
		text = text[n:]
	}
	return string(append(out, s.Flush()...))
}

// The few letters make secrets overlap themselves and each other.
func TestAnySplitOfAnyText(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	letters := []string{"a", "b", "c"}
	never := func(*Stream) []byte { return nil }
	sometimes := func(s *Stream) []byte {
		if r.IntN(2) == 0 {
			return nil
		}
		return s.Pause()
	}
	for range 5000 {
		secrets := []string{randomText(r, letters, 12), randomText(r, letters, 6)}[:1+r.IntN(2)]
		pieces := append([]string{"a", "b", "c", "-", secrets[0][:len(secrets[0])/2]}, secrets...)
		plain := randomText(r, pieces, 20)
		if got, want := feed(r, secrets, plain, never), slowMask(secrets, plain); got != want {
			t.Fatalf("secrets %q in %q gave %q, want %q", secrets, plain, got, want)
		}

		coloured := randomText(r, append(pieces, "\x1b[1m", "\r", "\x1b(B"), 30)
		if got, want := feed(r, secrets, coloured, never), Text(secrets, coloured); got != want {
			t.Fatalf("secrets %q in %q gave %q in pieces, and %q whole", secrets, coloured, got, want)
		}
		paused := feed(r, secrets, coloured, sometimes)
		for _, s := range secrets {
			if strings.Contains(string(visiblePart(paused)), s) {
				t.Fatalf("secret %q in %q shows in %q", s, coloured, paused)
			}
		}
		if strings.ReplaceAll(paused, Marker, "") != strings.ReplaceAll(Text(secrets, coloured), Marker, "") {
			t.Fatalf("with secrets %q, pauses turned %q into %q", secrets, coloured, paused)
		}
	}
}

func FuzzStream(f *testing.F) {
	f.Add(secret, "a \x1b[1m"+secret, 7)
	f.Fuzz(func(t *testing.T, value, text string, cut int) {
		cut = min(max(cut, 0), len(text))
		s := NewStream([]string{value})
		out := append(s.Next([]byte(text[:cut])), s.Next([]byte(text[cut:]))...)
		expect(t, append(out, s.Flush()...), Text([]string{value}, text))
	})
}
