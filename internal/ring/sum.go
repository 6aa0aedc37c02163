package ring

import "hash/crc32"

// Sum is a checksum of a stretch of output. A ring is not synced, and a Sum
// tells later whether a power cut has taken any of that stretch.
type Sum struct {
	From int64  `json:"from,omitempty"`
	To   int64  `json:"to,omitempty"`
	CRC  uint32 `json:"crc,omitempty"`
}

// Checksum returns the sum of all that the ring at path holds, or the zero Sum
// if that cannot be read.
func Checksum(path string) Sum {
	chunk, err := Read(path, 0, slack)
	if err != nil {
		return Sum{}
	}
	sum := Sum{From: chunk.Earliest, To: chunk.NextOffset, CRC: crc32.ChecksumIEEE(chunk.Data)}
	sum, _ = sum.extend(path, chunk.Size)
	return sum
}

// Matches reports whether the ring at path has the same bytes, or has moved past them.
func (s Sum) Matches(path string) bool {
	again, overtaken := Sum{From: s.From, To: s.From}.extend(path, s.To)
	return again == s || overtaken
}

// extend adds the output up to end, or as much of that as the ring has.
func (s Sum) extend(path string, end int64) (_ Sum, overtaken bool) {
	for s.To < end {
		chunk, err := Read(path, s.To, min(slack, end-s.To))
		if chunk.Earliest > s.To {
			return s, true
		} else if err != nil || len(chunk.Data) == 0 {
			break
		}
		s.To = chunk.NextOffset
		s.CRC = crc32.Update(s.CRC, crc32.IEEETable, chunk.Data)
	}
	return s, false
}
