package srt

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/toolcall"
)

// A sandbox keeps a protected file from being created by mounting over an empty
// file in its place: a placeholder. Removing the placeholder undoes that mount in
// every sandbox that has it. srt and Claude Code each remove theirs when their own
// command ends, which would let a job that is still running write .mcp.json.
//
// So jobs keep their placeholders themselves. Theirs hold a newline, since the
// others remove only empty files, and the last job to end removes them.

const placeholderMode = 0o444

// heldTime, as a file's time of modification, marks a placeholder as a job's.
var heldTime = time.Unix(1, 0)

func isPlaceholder(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && (isForeignPlaceholder(info) || isHeld(info))
}

// isForeignPlaceholder recognizes a placeholder that bubblewrap made, whatever the
// umask.
func isForeignPlaceholder(info fs.FileInfo) bool {
	return info.Mode()&^placeholderMode == 0 && info.Size() == 0
}

func isHeld(info fs.FileInfo) bool {
	return info.Mode() == placeholderMode && info.Size() == 1 && info.ModTime().Equal(heldTime)
}

// placeholders are those of one job. Each is open, with a shared lock.
type placeholders struct {
	// lockPath is locked while any job makes or removes placeholders.
	lockPath string
	files    []*os.File
}

// holdPlaceholders makes or shares one for each protected file that does not exist.
func holdPlaceholders(p Policy) (*placeholders, error) {
	held := &placeholders{lockPath: filepath.Join(p.Home, "placeholders.lock")}
	lock, err := service.Lock(context.Background(), held.lockPath)
	if err != nil {
		return nil, err
	}
	defer func() { _ = lock.Close() }()
	for _, dir := range p.AbsentDirs { // these stay, since an empty directory does no harm
		if err := makeDir(dir); err != nil {
			return nil, err
		}
	}
	for _, path := range p.AbsentFiles {
		if err := held.add(path); err != nil {
			return nil, fmt.Errorf("cannot protect %s: %w", path, err)
		}
	}
	return held, nil
}

// makeDir creates a directory. It refuses a path with a link in it, which a sandboxed
// command could have put there.
func makeDir(dir string) error {
	if toolcall.RealPath(dir) != dir {
		return fmt.Errorf("%s has become a link", dir)
	}
	return os.MkdirAll(dir, 0o777)
}

func (h *placeholders) add(path string) error {
	if err := makeDir(filepath.Dir(path)); err != nil {
		return err
	}
	if _, err := os.Lstat(path); err == nil && !isPlaceholder(path) {
		return nil // the real file has come, and srt protects that
	}
	file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, placeholderMode)
	if err != nil {
		return err
	}
	h.files = append(h.files, file)
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB); err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil || !isForeignPlaceholder(info) {
		return err
	}
	same := fmt.Sprintf("/proc/self/fd/%d", file.Fd())
	return errors.Join(file.Chmod(0o644), os.WriteFile(same, []byte("\n"), 0), os.Chtimes(same, heldTime, heldTime), file.Chmod(placeholderMode))
}

// release removes those that no other job holds and no sandbox has mounted.
// What is left is removed after a later job.
func (h *placeholders) release() {
	lock, err := service.Lock(context.Background(), h.lockPath)
	if err != nil {
		return
	}
	defer func() { _ = lock.Close() }()
	var unheld []string
	for _, file := range h.files {
		if syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
			unheld = append(unheld, file.Name())
		}
		_ = file.Close()
	}
	// This job's own sandbox may need a moment to be gone.
	const timeout = 500 * time.Millisecond
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	_ = proc.Until(ctx, func() bool {
		mounted := mountedAnywhere()
		unheld = slices.DeleteFunc(unheld, func(path string) bool {
			if mounted[path] {
				return false
			}
			if info, err := os.Lstat(path); err == nil && isHeld(info) {
				_ = os.Remove(path)
			}
			return true
		})
		return len(unheld) == 0
	})
}
