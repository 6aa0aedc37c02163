// Package ring keeps the latest output of a job in a file of bounded size.
//
//	header  "JCRG" | version u32 | capacity u64 | size u64 | crc u32 | padding
//	data    byte n of the output is at n modulo (capacity + slack)
//
// One process writes while any number read, and no reader can block the writer.
// The writer stores the data first, and then the new size. A reader checks the size
// again after reading, and drops any bytes that may have been overwritten meanwhile.
package ring

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
)

const (
	magic      = "JCRG"
	version    = 1
	headerSize = 32
	// slack is the most that is written before the header is updated. The file has
	// that much room beyond its capacity, so a write in progress never touches bytes
	// that a reader may return.
	slack = 256 << 10
)

var order = binary.LittleEndian

type header struct {
	capacity int64 // how many of the latest bytes are kept
	size     int64 // how many have ever been written
}

// earliest returns the offset of the oldest byte that is kept.
func (h header) earliest() int64 { return max(0, h.size-h.capacity) }

func (h header) encode() []byte {
	raw := append(make([]byte, 0, headerSize), magic...)
	raw = order.AppendUint32(raw, version)
	raw = order.AppendUint64(raw, uint64(h.capacity))
	raw = order.AppendUint64(raw, uint64(h.size))
	return order.AppendUint32(raw, crc32.ChecksumIEEE(raw))
}

// transfer reads or writes p at an offset of the output, wrapping around at the end
// of the file. do is the file's ReadAt or WriteAt.
func (h header) transfer(do func([]byte, int64) (int, error), p []byte, at int64) error {
	for span := h.capacity + slack; len(p) > 0; {
		n := min(int64(len(p)), span-at%span)
		if _, err := do(p[:n], headerSize+at%span); err != nil {
			return err
		}
		p = p[n:]
		at += n
	}
	return nil
}

// Writer appends to a ring. It creates the file at the first write, so a job that prints nothing has none.
type Writer struct {
	header
	path string
	file *os.File
}

// NewWriter returns a writer that keeps the last capacity bytes at path.
func NewWriter(path string, capacity int64) *Writer {
	return &Writer{header: header{capacity: capacity}, path: path}
}

// Resume is like NewWriter, but appends to the ring at path if there is a readable one.
func Resume(path string, capacity int64) *Writer {
	w := NewWriter(path, capacity)
	if file, err := os.Open(path); err == nil {
		defer func() { _ = file.Close() }()
		if h, _ := readHeader(file); h.size > 0 {
			w.header = h
		}
	}
	return w
}

// Size returns how many bytes have been written, including those that have been overwritten.
func (w *Writer) Size() int64 { return w.size }

func (w *Writer) Write(p []byte) (n int, err error) {
	if w.file == nil {
		flags := os.O_WRONLY
		if w.size == 0 {
			flags |= os.O_CREATE | os.O_TRUNC
		}
		if w.file, err = os.OpenFile(w.path, flags, 0o600); err != nil {
			return 0, err
		}
	}
	for piece := range slices.Chunk(p, slack) {
		if err := w.transfer(w.file.WriteAt, piece, w.size); err != nil {
			return n, err
		}
		size := w.size + int64(len(piece))
		if _, err := w.file.WriteAt(header{capacity: w.capacity, size: size}.encode(), 0); err != nil {
			return n, err
		}
		w.size = size
		n += len(piece)
	}
	return n, nil
}

// Close closes the file. A later Write opens it again.
func (w *Writer) Close() error {
	if w.file == nil {
		return nil
	}
	defer func() { w.file = nil }()
	return w.file.Close()
}

// Read returns at most limit bytes from offset, or from the earliest byte still
// kept if that is later. A missing file is an empty ring.
func Read(path string, offset, limit int64) (codec.Chunk, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return codec.Chunk{}, nil
	} else if err != nil {
		return codec.Chunk{}, err
	}
	defer func() { _ = file.Close() }()

	before, err := readHeader(file)
	if err != nil {
		return codec.Chunk{}, err
	}
	from := min(max(offset, before.earliest()), before.size)
	data := make([]byte, min(before.size-from, limit))
	if err := before.transfer(file.ReadAt, data, from); err != nil {
		return codec.Chunk{}, fmt.Errorf("%s is damaged: %w", path, err)
	}
	after, err := readHeader(file)
	if err != nil {
		return codec.Chunk{}, err
	}
	end := from + int64(len(data))
	overwritten := min(max(0, after.earliest()-from), int64(len(data)))
	return codec.Chunk{
		Data: data[overwritten:],
		Size: after.size, Earliest: after.earliest(), NextOffset: max(end, after.earliest()),
	}, nil
}

func readHeader(file *os.File) (header, error) {
	// A read that overlaps the writer's update can see half of each header, so retry on a bad checksum.
	for range 100 {
		var raw [28]byte
		if _, err := file.ReadAt(raw[:], 0); errors.Is(err, io.EOF) || err == nil && raw == [28]byte{} {
			return header{}, nil // the first write is under way
		} else if err != nil {
			return header{}, err
		}
		if string(raw[:4]) != magic || crc32.ChecksumIEEE(raw[:24]) != order.Uint32(raw[24:]) {
			continue
		}
		if err := marshal.CheckVersion(file.Name(), int(order.Uint32(raw[4:])), version); err != nil {
			return header{}, err
		}
		h := header{capacity: int64(order.Uint64(raw[8:])), size: int64(order.Uint64(raw[16:]))}
		stat, err := file.Stat()
		if err != nil {
			return header{}, err
		}
		if h.capacity <= 0 || h.capacity >= 1<<40 || h.size < 0 {
			break
		}
		// A power cut can keep the header and take the end of the data.
		if stored := max(0, stat.Size()-headerSize); stored < min(h.size, h.capacity+slack) {
			if h.size > h.capacity+slack { // the ring has wrapped, so what is left is not contiguous
				break
			}
			h.size = stored
		}
		return h, nil
	}
	return header{}, fmt.Errorf("%s is damaged: its header does not describe it", file.Name())
}
