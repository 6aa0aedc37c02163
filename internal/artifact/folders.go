package artifact

import (
	"os"
	"sync"
	"syscall"
)

// Folders provides each job's $JOBCAR_ARTIFACTS. Most stay empty, and making and
// removing a directory costs a fifth of a short job, so an empty one is renamed
// for the next job.
type Folders struct {
	mu    sync.Mutex
	spare []string
}

const maxSpare = 32

// Make provides an empty folder at path. If it cannot, a job that needs one will say so.
func (f *Folders) Make(path string) {
	f.mu.Lock()
	var old string
	if last := len(f.spare) - 1; last >= 0 {
		old, f.spare = f.spare[last], f.spare[:last]
	}
	f.mu.Unlock()
	if old != "" && syscall.Rename(old, path) == nil {
		// Until the rename, a leftover process of the last job could write there.
		if untouched(path) {
			return
		}
		_ = os.RemoveAll(path)
	}
	_ = os.Mkdir(path, 0o700)
}

// reclaim takes a folder back, and reports false if it is not as it was made.
func (f *Folders) reclaim(path string) bool {
	if !untouched(path) {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.spare) == maxSpare {
		return syscall.Rmdir(path) == nil
	}
	f.spare = append(f.spare, path)
	return true
}

// Close removes the spare folders.
func (f *Folders) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, path := range f.spare {
		_ = os.RemoveAll(path) // or else it goes with its job
	}
	f.spare = nil
}

func untouched(path string) bool {
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW|syscall.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer func() { _ = syscall.Close(fd) }()
	var stat syscall.Stat_t
	var entries [1024]byte
	n, err := syscall.ReadDirent(fd, entries[:])
	if err != nil || syscall.Fstat(fd, &stat) != nil || stat.Mode&0o777 != 0o700 {
		return false
	}
	_, found, _ := syscall.ParseDirent(entries[:n], 1, nil)
	return found == 0
}
