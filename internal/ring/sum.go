package ring

import "hash/crc32"

// Sum is a checksum of a range of output. A ring is not synced, and a Sum shows
// later whether a power cut has lost any of that range.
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

// Matches reports whether the ring at path still has the same bytes. It also
// returns true if later output has overwritten them.
func (s Sum) Matches(path string) bool {
	again, overwritten := Sum{From: s.From, To: s.From}.extend(path, s.To)
	return again == s || overwritten
}

// extend adds the output up to offset end to the sum, or as much of it as the ring has.
func (s Sum) extend(path string, end int64) (_ Sum, overwritten bool) {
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
