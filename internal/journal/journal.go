// Package journal is an append-only file of checksummed entries.
//
//	header  "JCJL" | version u32 | generation u64 | crc u32
//	entry   generation u64 | length u32 | crc u32 | payload
//
// The file is allocated ahead and then overwritten, and only Scrub shortens it.
// Syncing blocks that already exist needs no file system commit, and works on a
// full disk. Reset picks a new random generation, which turns the old entries into
// free space. The generation also marks the start of each entry, so Replay can
// continue after damage.
//
// After a failed sync the kernel may have dropped the pages that it could not
// write, and the next sync would succeed without them. So the journal then
// refuses everything until Reopen.
package journal

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"sync"
	"sync/atomic"
)

const (
	magic           = "JCJL"
	version         = 1
	headerSize      = 20
	entryHeaderSize = 16
	growthStep      = 128 << 10 // the file's size is a multiple of this
)

var order = binary.LittleEndian

// Journal is an open journal. Sync, SyncTo, Mark and Err are safe to call at any
// time. The caller must not call any two of the other methods concurrently.
type Journal struct {
	file       *os.File
	generation [8]byte
	end        int64 // the offset of the next entry
	capacity   int64 // the size of the file
	start      Mark  // the mark of offset 0 in this generation

	appended atomic.Uint64 // the Mark after the last entry
	synced   atomic.Uint64 // the Mark up to which entries are on disk
	// syncing makes syncs take turns, and is the only lock here. Append does not
	// take it, so appends go on during a sync, and all share the next one.
	syncing sync.Mutex
	failure atomic.Pointer[os.PathError] // of the first sync that failed
}

// Mark is a position in a journal. It counts the bytes written since Open, so it keeps growing across a Reset.
type Mark uint64

// Open opens or creates the journal at path. Call Replay before Append.
func Open(path string) (*Journal, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	return &Journal{file: file}, nil
}

// Err returns the failure of a sync, if there has been one since the journal was opened.
func (j *Journal) Err() error {
	if failure := j.failure.Load(); failure != nil {
		return failure
	}
	return nil
}

// Reopen makes a failed journal usable again, and empty. The caller must first
// store its entries durably elsewhere, because their marks now count as synced.
func (j *Journal) Reopen() error {
	file, err := os.OpenFile(j.file.Name(), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	j.syncing.Lock()
	defer j.syncing.Unlock()
	_ = j.file.Close() // its failure is already known
	j.file = file
	j.synced.Store(j.appended.Load())
	if err := j.newGeneration(); err != nil {
		return err
	}
	j.failure.Store(nil)
	return nil
}

func checksum(head, payload []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(head), crc32.IEEETable, payload)
}

// Append adds entries. They survive the death of this process at once, and a power cut after Sync.
func (j *Journal) Append(payloads ...[]byte) error {
	var entries []byte
	for _, payload := range payloads {
		at := len(entries)
		entries = append(entries, j.generation[:]...)
		entries = order.AppendUint32(entries, uint32(len(payload)))
		entries = order.AppendUint32(entries, checksum(entries[at:], payload))
		entries = append(entries, payload...)
	}
	if err := j.Reserve(int64(len(entries))); err != nil {
		return err
	}
	if _, err := j.file.WriteAt(entries, j.end); err != nil {
		return err
	}
	j.end += int64(len(entries))
	j.appended.Add(uint64(len(entries)))
	return nil
}

// Reserve makes sure that n more bytes can be appended even if the disk fills.
func (j *Journal) Reserve(n int64) error {
	if err := j.Err(); err != nil {
		return err
	}
	if j.end+n <= j.capacity {
		return nil
	}
	size := j.capacityFor(n)
	if err := j.zero(j.capacity, size); err != nil {
		return err
	}
	j.capacity = size
	return nil
}

func (j *Journal) capacityFor(n int64) int64 {
	return (j.end + n + growthStep) / growthStep * growthStep
}

func (j *Journal) zero(from, to int64) error {
	_, err := j.file.WriteAt(make([]byte, to-from), from)
	return err
}

// Sync returns once every entry appended before the call is on disk.
// Concurrent callers share one sync.
func (j *Journal) Sync() error { return j.SyncTo(j.Mark()) }

// Mark returns the position after the last entry.
func (j *Journal) Mark() Mark { return Mark(j.appended.Load()) }

// SyncTo returns once the entries before mark are on disk. It does nothing if they already are.
func (j *Journal) SyncTo(mark Mark) error {
	if Mark(j.synced.Load()) >= mark {
		return nil
	}
	j.syncing.Lock()
	defer j.syncing.Unlock()
	if Mark(j.synced.Load()) >= mark {
		return nil
	}
	return j.flush()
}

// flush syncs the file. The caller holds the syncing lock.
func (j *Journal) flush() error {
	if err := j.Err(); err != nil {
		return err
	}
	covered := j.appended.Load()
	if err := syncData(j.file); err != nil {
		failure := &os.PathError{Op: "sync", Path: j.file.Name(), Err: err}
		j.failure.Store(failure)
		return failure
	}
	j.synced.Store(covered)
	return nil
}

// Durable returns the file offset up to which the journal is known to be on disk.
func (j *Journal) Durable() int64 { return max(0, int64(j.synced.Load())-int64(j.start)) }

// Size returns the bytes of entries since the last Reset.
func (j *Journal) Size() int64 { return j.end - headerSize }

// Reset drops every entry. Until the next Sync, a power cut can bring back those
// that have not been overwritten.
func (j *Journal) Reset() error {
	if err := j.Err(); err != nil {
		return err
	}
	return j.newGeneration()
}

func (j *Journal) newGeneration() error {
	var generation [8]byte
	_, _ = rand.Read(generation[:]) // never fails
	if err := j.writeHeader(generation); err != nil {
		return err
	}
	j.resumeAt(headerSize)
	return nil
}

func (j *Journal) writeHeader(generation [8]byte) error {
	header := append(order.AppendUint32([]byte(magic), version), generation[:]...)
	if _, err := j.file.WriteAt(order.AppendUint32(header, crc32.ChecksumIEEE(header)), 0); err != nil {
		return err
	}
	j.generation = generation
	return nil
}

// resumeAt sets the offset of the next entry. Nothing before it is assumed to be synced.
func (j *Journal) resumeAt(end int64) {
	j.end = end
	j.capacity = max(j.capacity, end)
	j.start = j.Mark()
	j.appended.Add(uint64(end))
}

// Erase zeroes the entries between two marks, which must both be from after the
// last Reset. Replay then finds a gap there.
func (j *Journal) Erase(from, to Mark) error {
	return j.zero(int64(from-j.start), int64(to-j.start))
}

// Scrub removes dropped entries from the free space, where they could still be
// read. It truncates most of that space, and zeroes the rest. If there was room
// for n more bytes, it keeps that.
func (j *Journal) Scrub(n int64) error {
	if size := j.capacityFor(n); size < j.capacity {
		if err := j.file.Truncate(size); err != nil {
			return err
		}
		j.capacity = size
	}
	return j.zero(j.end, j.capacity)
}

// SyncAll syncs the file even if nothing was appended, which covers Erase and Scrub.
func (j *Journal) SyncAll() error {
	j.syncing.Lock()
	defer j.syncing.Unlock()
	return j.flush()
}

// Close syncs and closes the file.
func (j *Journal) Close() error { return errors.Join(j.Sync(), j.file.Close()) }
