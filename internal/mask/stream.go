package mask

import (
	"cmp"
	"slices"
)

const (
	// stepSize is how much input is searched at a time, which bounds the memory for that.
	stepSize = 8 << 10
	// maxHeld bounds what is held back. Only a flood of escape sequences after the
	// beginning of a secret reaches it, since no variable is that long.
	maxHeld = 1 << 20
	// maxUnmarked is the most bytes at the end of a line that Pause holds back without a Marker.
	maxUnmarked = 3
)

// Stream masks output that comes in pieces. It holds back the last bytes for as long as
// they may be the beginning of a secret. It is not safe for concurrent use.
type Stream struct {
	finder *finder
	// held is the input from the offset done on. What is before that has been returned or masked.
	held []byte
	done int64
	// found are the secrets that have been found in held, and not yet masked.
	found []span
	// masking says that the last thing returned was the Marker of a secret.
	masking bool
	// standIn says that Pause has returned a Marker in place of held.
	standIn bool
	// line is the last line that Next has returned.
	line lastLine
}

// NewStream returns a Stream that masks the given values.
func NewStream(secrets []string) *Stream { return &Stream{finder: newFinder(secrets)} }

// Next takes the next piece of input, and returns the output that is now certain.
func (s *Stream) Next(p []byte) []byte {
	out := make([]byte, 0, len(p))
	for step := range slices.Chunk(p, stepSize) {
		s.held = append(s.held, step...)
		s.found = s.finder.find(step, s.found)
		out = s.release(out, max(s.finder.undecidedFrom(), s.finder.size-maxHeld))
	}
	s.line.write(out)
	return out
}

// Holding reports whether any input is held back.
func (s *Stream) Holding() bool { return len(s.held) > 0 }

// Pause is for input that has stopped for a while, and may end in a prompt. It never returns
// what is held back, since a job can pause inside a secret too. It returns a Marker in its place,
// which the held text follows if it proves to be no secret.
//
// It returns nothing if only the last few bytes of a line are held. The prompt can be read
// without them, and words end in a secret's first letter so often that Markers would litter the output.
func (s *Stream) Pause() []byte {
	if !s.Holding() || s.standIn {
		return nil
	}
	if s.line.hasText && s.finder.undecidedLength() <= maxUnmarked {
		return nil
	}
	s.standIn = true
	return []byte(Marker)
}

// Flush returns all that is held back, at the end of the input. If more comes after all
// and completes a secret, that part of it is masked.
func (s *Stream) Flush() []byte { return s.release(nil, s.finder.size) }

// release appends to out the input before limit, and masks each secret that starts by then.
func (s *Stream) release(out []byte, limit int64) []byte {
	slices.SortFunc(s.found, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	for len(s.found) > 0 && s.found[0].start <= limit {
		secret := s.found[0]
		s.found = s.found[1:]
		if secret.end <= s.done {
			continue
		}
		out = s.pass(out, secret.start)
		overlapsLast := s.masking && secret.start < s.done
		if !overlapsLast && !s.standIn {
			out = append(out, Marker...)
		}
		s.take(secret.end)
		s.masking = true
	}
	return s.pass(out, limit)
}

// pass appends the held input before end to out, unchanged.
func (s *Stream) pass(out []byte, end int64) []byte {
	if end <= s.done {
		return out
	}
	s.masking = false
	return append(out, s.take(end)...)
}

// take removes the input before end from held, and returns it.
func (s *Stream) take(end int64) []byte {
	taken := s.held[:end-s.done]
	s.held = s.held[len(taken):]
	s.done = end
	s.standIn = false
	return taken
}

// Text masks a whole text.
func Text(secrets []string, text string) string {
	s := NewStream(secrets)
	return string(append(s.Next([]byte(text)), s.Flush()...))
}
