package journal

import (
	"bytes"
	"errors"
	"os"
	"syscall"
)

// Read calls apply for each whole entry of the journal at path, and changes nothing.
// A journal that is missing has no entries.
func Read(path string, apply func(payload []byte) error) error {
	file, err := os.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if startsEmpty(file) {
		return nil
	}
	_, err = (&Journal{file: file}).Replay(apply)
	if errors.Is(err, syscall.EBADF) { // Replay has read all, and could not mend the header
		return nil
	}
	return err
}

// startsEmpty reports whether the first entry's place has none of this generation, as
// after a Reset. That spares reading the free space, which is most of the file. Entries
// behind a gap at the very start are missed, until the journal's owner has replayed them.
func startsEmpty(file *os.File) bool {
	start := make([]byte, headerSize+entryHeaderSize)
	if _, err := file.ReadAt(start, 0); err != nil || !hasHeader(start) || order.Uint32(start[4:]) != version {
		return false
	}
	return !bytes.HasPrefix(start[headerSize:], start[8:16])
}
