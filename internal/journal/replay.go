package journal

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/jobcar/jobcar/internal/marshal"
)

// ErrNotAJournal is wrapped by the error for a file that has neither a header nor any entry.
var ErrNotAJournal = errors.New("its header is not a journal's")

// Gaps describes what Replay could not read before the last whole entry. A gap is
// either damage, or a write that a power cut lost although a later write survived.
type Gaps struct {
	Bytes int
	First int64 // the offset of the first
	// Header says that the header was unreadable too. The entries may then be
	// from before the last Reset.
	Header bool
}

// Replay calls apply for each whole entry, in order. It drops an incomplete last
// entry, which cannot have been reported as synced. A file that a power cut left
// empty, zeroed or with part of a header counts as a journal with no entries.
func (j *Journal) Replay(apply func(payload []byte) error) (gaps Gaps, err error) {
	data, err := io.ReadAll(io.NewSectionReader(j.file, 0, 1<<62))
	if err != nil {
		return gaps, err
	}
	j.capacity = int64(len(data))
	generation := [8]byte{}
	found := hasHeader(data)
	if found {
		generation = [8]byte(data[8:])
		if err := marshal.CheckVersion(j.file.Name(), int(order.Uint32(data[4:])), version); err != nil {
			return gaps, err
		}
	} else {
		generation, found = firstGeneration(data)
		gaps.Header = found
	}
	if !found {
		// A partly written header begins with part of the magic, or with zeros.
		if begun := bytes.TrimRight(data[:min(len(data), len(magic))], "\x00"); !bytes.HasPrefix([]byte(magic), begun) {
			return gaps, fmt.Errorf("%s is damaged: %w", j.file.Name(), ErrNotAJournal)
		}
		return gaps, j.Reset()
	}

	// Find each entry by searching for the generation, which skips any damage.
	end := headerSize
	for at := end; ; {
		distance := bytes.Index(data[at:], generation[:])
		if distance < 0 {
			break
		}
		at += distance
		payload, whole := readEntry(data[at:])
		if !whole {
			at++
			continue
		}
		if err := apply(payload); err != nil {
			return gaps, fmt.Errorf("%s at byte %d: %w", j.file.Name(), at, err)
		}
		if gaps.Bytes == 0 && at > end {
			gaps.First = int64(end)
		}
		gaps.Bytes += at - end
		at += entryHeaderSize + len(payload)
		end = at
	}
	j.generation = generation
	j.resumeAt(int64(end))
	if gaps.Header {
		return gaps, j.writeHeader(generation)
	}
	return gaps, nil
}

func hasHeader(data []byte) bool {
	return len(data) >= headerSize && string(data[:4]) == magic && crc32.ChecksumIEEE(data[:16]) == order.Uint32(data[16:])
}

// firstGeneration returns the generation of the first whole entry. Each generation
// overwrites the start of the previous one, so this is the latest that is left.
func firstGeneration(data []byte) (generation [8]byte, found bool) {
	for at := headerSize; at < len(data); at++ {
		if _, whole := readEntry(data[at:]); whole {
			return [8]byte(data[at:]), true
		}
	}
	return generation, false
}

func readEntry(data []byte) (payload []byte, whole bool) {
	if len(data) < entryHeaderSize || int64(order.Uint32(data[8:])) > int64(len(data)-entryHeaderSize) {
		return nil, false
	}
	payload = data[entryHeaderSize:][:order.Uint32(data[8:])]
	return payload, checksum(data[:12], payload) == order.Uint32(data[12:])
}
