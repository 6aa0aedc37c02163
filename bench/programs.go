package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// program finds a peer's program, or says how to get it.
func program(name string) (string, error) {
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}
	// Debian keeps PostgreSQL's off the PATH.
	if paths, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + name); paths != nil {
		return paths[len(paths)-1], nil
	}
	return "", fmt.Errorf("%s is not installed: see Method in docs/performance.md, or leave the peer out with -without", name)
}

func versionOf(name, flag string) string {
	path, _ := program(name)
	said, _ := exec.Command(path, flag).CombinedOutput()
	return regexp.MustCompile(`\d+(\.\d+)+`).FindString(string(said))
}

// serve starts a server, and returns when ready succeeds. The reaper ends it.
func serve(ctx context.Context, server *exec.Cmd, dir string, ready func() error) error {
	log, err := os.Create(filepath.Join(dir, "server.log"))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	server.Stdout = log
	server.Stderr = log
	if err := server.Start(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	go func() { _ = server.Wait(); cancel() }()
	if err := backoff.Retry(ready, backoff.WithContext(backoff.NewConstantBackOff(20*time.Millisecond), ctx)); err != nil {
		said, _ := os.ReadFile(log.Name())
		return fmt.Errorf("%s did not start: %w: %s", server.Path, err, said)
	}
	return nil
}

// spawn runs a program with its output thrown away.
func spawn(name string, args ...string) work {
	return func(ctx context.Context) error {
		if err := ctx.Err(); err != nil { // CommandContext would add a goroutine to what is timed
			return err
		}
		return exec.Command(name, args...).Run()
	}
}

func complete(cmd *exec.Cmd) error {
	if said, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", cmd, err, said)
	}
	return nil
}
