package journal

import (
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
	_, err = (&Journal{file: file}).Replay(apply)
	if errors.Is(err, syscall.EBADF) { // Replay has read all, and could not mend the header
		return nil
	}
	return err
}
