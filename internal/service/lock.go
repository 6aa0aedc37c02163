package service

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
)

// Lock opens or creates path, and waits for an exclusive lock on it. Closing the
// file releases the lock, and so does the death of the process. A lock that is
// free is taken even if ctx has already ended.
//
// The lock libraries do not fit here: they poll while they wait, and hide the
// file, which callers write to and pass to child processes.
func Lock(ctx context.Context, path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
		return file, nil
	}
	if err := awaitLock(ctx, file); err != nil {
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return file, nil
}

// awaitLock waits for the lock on file. If it fails, it closes the file.
func awaitLock(ctx context.Context, file *os.File) error {
	if err := ctx.Err(); err != nil {
		_ = file.Close()
		return err
	}
	result := make(chan error)
	// flock cannot be cancelled, so this goroutine may outlive the call. It then
	// releases the lock as soon as it gets it.
	go func() {
		err := error(syscall.EINTR)
		for errors.Is(err, syscall.EINTR) {
			err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX)
		}
		select {
		case result <- err:
			if err == nil {
				return // the caller owns the file now
			}
		case <-ctx.Done():
		}
		_ = file.Close()
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// isLocked reports whether a file has an exclusive lock. flock cannot query a
// lock, so this briefly takes a shared one.
func isLocked(file *os.File) bool {
	if syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) != nil {
		return true
	}
	unlock(file)
	return false
}

// unlock releases a lock at once. Closing the file is not always enough, because
// a child that is between fork and exec still has a copy of the descriptor.
func unlock(file *os.File) { _ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN) }
