package broker

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/minio/highwayhash"
)

// The integration tests give it the server's own blocks.
func FuzzWithoutRemoved(f *testing.F) {
	hasher, err := highwayhash.New64(make([]byte, highwayhash.Size))
	if err != nil {
		f.Fatal(err)
	}
	const body = "a result"
	record := make([]byte, recordHeaderSize)
	binary.LittleEndian.PutUint32(record, uint32(recordHeaderSize+len(body)+recordHashSize))
	record[4] = 1 // its sequence
	record = append(append(record, body...), hashOf(hasher, record[4:20], []byte(body))...)
	f.Add(record)
	f.Add(record[:len(record)-1])
	f.Fuzz(func(t *testing.T, block []byte) {
		clean, err := withoutRemoved(block, hasher, func(uint64) bool { return true })
		if err != nil {
			if bytes.Equal(block, record) {
				t.Fatal(err)
			}
			return
		}
		again, err := withoutRemoved(clean, hasher, func(uint64) bool { return false })
		if err != nil || !bytes.Equal(again, clean) || bytes.Contains(clean, []byte(body)) {
			t.Fatalf("%q became %q, and then %q, %v", block, clean, again, err)
		}
	})
}
