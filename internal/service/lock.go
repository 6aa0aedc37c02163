package service

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
)

// Lock opens path and waits for the exclusive lock on it. Closing the file, or
// dying, releases it. A free lock is taken even if ctx has ended.
func Lock(ctx context.Context, path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
		return file, nil
	}
	if err = ctx.Err(); err == nil {
		err = awaitLock(ctx, file)
	} else {
		_ = file.Close()
	}
	if err != nil {
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return file, nil
}

// awaitLock closes file if it fails.
func awaitLock(ctx context.Context, file *os.File) error {
	locked := make(chan error)
	// flock cannot be interrupted, so this may outlive the call, and then lets go.
	go func() {
		err := error(syscall.EINTR)
		for errors.Is(err, syscall.EINTR) {
			err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX)
		}
		select {
		case locked <- err:
			if err == nil {
				return
			}
		case <-ctx.Done():
		}
		_ = file.Close()
	}()
	select {
	case err := <-locked:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
