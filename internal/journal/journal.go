// Package journal is an append-only file of checked entries.
//
//	header  "JCJL" | version u32 | generation u64 | crc u32
//	entry   generation u64 | length u32 | crc u32 | payload
//
// The file is written over, never shortened: syncing blocks that already exist
// needs no file system commit, and works on a full disk. Reset picks a new
// random generation, which turns what was there into free space. The generation
// also marks where entries start, so that reading can go on after damage.
package journal

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/jobcar/jobcar/codec"
)

const (
	magic      = "JCJL"
	version    = 1
	headerSize = 20
	entryHead  = 16
	growth     = 128 << 10
)

var order = binary.LittleEndian

// Journal is an open journal. Sync may run alongside the other methods, which
// the caller must not run alongside each other.
type Journal struct {
	file          *os.File
	generation    [8]byte
	end, capacity int64
	draft         [2 << 10]byte // enough for most appends

	appended, synced atomic.Uint64
	syncing          sync.Mutex
}

// Mark is a place in a journal's life. A later one is greater.
type Mark uint64

// Open opens or creates the journal at path. Call Replay before Append.
func Open(path string) (*Journal, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	return &Journal{file: file}, nil
}

// Replay hands each whole entry to apply, in order. A torn last entry was never
// reported as synced and is dropped; skipped counts damaged bytes before others.
func (j *Journal) Replay(apply func(payload []byte) error) (skipped int, err error) {
	data, err := io.ReadAll(io.NewSectionReader(j.file, 0, 1<<62))
	if err != nil {
		return 0, err
	}
	if j.capacity = int64(len(data)); len(data) == 0 {
		return 0, j.Reset()
	}
	if err := j.readHeader(data); err != nil {
		return 0, err
	}
	end := headerSize
	for at := end; ; {
		gap := bytes.Index(data[at:], j.generation[:])
		if gap < 0 {
			j.end = int64(end)
			return skipped, nil
		}
		at += gap
		payload, whole := readEntry(data[at:])
		if !whole {
			at++
			continue
		}
		if err := apply(payload); err != nil {
			return 0, fmt.Errorf("%s at byte %d: %w", j.file.Name(), at, err)
		}
		skipped += at - end
		at += entryHead + len(payload)
		end = at
	}
}

func (j *Journal) readHeader(data []byte) error {
	if len(data) < headerSize || string(data[:4]) != magic || crc32.ChecksumIEEE(data[:16]) != order.Uint32(data[16:]) {
		return fmt.Errorf("%s is damaged: its header is not a journal's", j.file.Name())
	}
	copy(j.generation[:], data[8:])
	return codec.CheckVersion(j.file.Name(), int(order.Uint32(data[4:])), version)
}

func readEntry(data []byte) (payload []byte, whole bool) {
	if len(data) < entryHead || int64(order.Uint32(data[8:])) > int64(len(data)-entryHead) {
		return nil, false
	}
	payload = data[entryHead:][:order.Uint32(data[8:])]
	return payload, checksum(data[:12], payload) == order.Uint32(data[12:])
}

func checksum(head, payload []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(head), crc32.IEEETable, payload)
}

// Append adds entries. They survive this process at once, and the machine after Sync.
func (j *Journal) Append(payloads ...[]byte) error {
	entries := j.draft[:0]
	for _, payload := range payloads {
		at := len(entries)
		entries = append(entries, j.generation[:]...)
		entries = order.AppendUint32(entries, uint32(len(payload)))
		entries = append(order.AppendUint32(entries, checksum(entries[at:], payload)), payload...)
	}
	if err := j.Reserve(int64(len(entries))); err != nil {
		return err
	}
	if _, err := j.file.WriteAt(entries, j.end); err != nil {
		return err
	}
	j.end += int64(len(entries))
	j.appended.Add(1)
	return nil
}

// Reserve makes sure that n more bytes can be appended even if the disk fills.
func (j *Journal) Reserve(n int64) error {
	if j.end+n <= j.capacity {
		return nil
	}
	size := (j.end + n + growth) / growth * growth
	if _, err := j.file.WriteAt(make([]byte, size-j.capacity), j.capacity); err != nil {
		return err
	}
	j.capacity = size
	return nil
}

// Sync returns once every entry appended before the call is on disk.
// Concurrent callers share one sync.
func (j *Journal) Sync() error { return j.SyncTo(j.Mark()) }

// Mark stands for the entries appended so far.
func (j *Journal) Mark() Mark { return Mark(j.appended.Load()) }

// SyncTo is Sync for the entries up to a mark, which others may have synced since.
func (j *Journal) SyncTo(mark Mark) error {
	if Mark(j.synced.Load()) >= mark {
		return nil
	}
	runtime.Gosched() // whoever is about to append can share this sync
	j.syncing.Lock()
	defer j.syncing.Unlock()
	if Mark(j.synced.Load()) >= mark {
		return nil
	}
	covered := j.appended.Load()
	if err := syncData(j.file); err != nil {
		return &os.PathError{Op: "sync", Path: j.file.Name(), Err: err}
	}
	j.synced.Store(covered)
	return nil
}

// Size returns the bytes of entries since the last Reset.
func (j *Journal) Size() int64 { return j.end - headerSize }

// Reset drops every entry.
func (j *Journal) Reset() error {
	var generation [8]byte
	_, _ = rand.Read(generation[:]) // never fails
	header := append(order.AppendUint32([]byte(magic), version), generation[:]...)
	if _, err := j.file.WriteAt(order.AppendUint32(header, crc32.ChecksumIEEE(header)), 0); err != nil {
		return err
	}
	j.generation, j.end, j.capacity = generation, headerSize, max(j.capacity, headerSize)
	return nil
}

// Scrub overwrites the free space, where dropped entries can still be read.
func (j *Journal) Scrub() error {
	_, err := j.file.WriteAt(make([]byte, j.capacity-j.end), j.end)
	return err
}

// Close syncs and closes the file.
func (j *Journal) Close() error { return errors.Join(j.Sync(), j.file.Close()) }
