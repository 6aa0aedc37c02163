package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jobcar/jobcar/codec"
)

// worktrees times a job in a repository that its runner has seen before, and counts the bytes that it moves.
func worktrees(ctx context.Context, b *bench) error {
	if err := b.installServer(); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(b.dir, "worktrees")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	s, err := startServers(ctx, b.binary, filepath.Join(dir, "fleet"), 1)
	if err != nil {
		return err
	}
	defer s.close()
	traffic, err := startRelay(strings.TrimPrefix(s.URL(), "nats://"))
	if err != nil {
		return err
	}
	defer func() { _ = traffic.listener.Close() }()
	hub := newRig(b.binary, dir)
	runner := newRig(b.binary, dir)
	for _, r := range []*rig{hub, runner} {
		defer r.close()
		if err := s.joinAt(r, "nats://"+traffic.listener.Addr().String()); err != nil {
			return err
		}
	}
	if _, err := runner.jobcar("up", "--allow", hub.session); err != nil {
		return err
	}
	c, err := hub.connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()

	var rows [][]string
	var sent []float64
	for _, count := range []int{*treeSize / 50, *treeSize} {
		repo := repository(filepath.Join(dir, fmt.Sprint(count)))
		if err := repo.create(count); err != nil {
			return err
		}
		var moved []float64 // KiB, for each job
		job := func(ctx context.Context) error {
			before := traffic.bytes.Load()
			edit := rand.Text()
			if err := os.WriteFile(filepath.Join(string(repo), "0", "0.txt"), []byte(edit), 0o644); err != nil {
				return err
			}
			started, err := c.Start(ctx, codec.StartParams{
				Command: "grep -q " + edit + " 0/0.txt", Description: "find the edit", Background: true,
				On: runner.session, Worktree: true, WorkingDir: string(repo),
			})
			if err != nil {
				return err
			}
			err = delivered(c.Wait(ctx, started.ID, 10*time.Minute))
			moved = append(moved, float64(traffic.bytes.Load()-before)/1024)
			return err
		}
		if err := job(ctx); err != nil {
			return err
		}
		results, err := compare(ctx, 1+fewRounds(), Load{},
			doing("git", func(context.Context) error {
				return repo.git("worktree", "add", "--detach", filepath.Join(dir, rand.Text()))
			}), doing("jobcar", job))
		if err != nil {
			return err
		}
		again := quantile(moved[1:], 0.5)
		sent = append(sent, again)
		name := fmt.Sprintf("%d files", count)
		rows = append(rows, []string{name, figure(moved[0]), figure(again), p50Column.cell(results[1]), p50Column.cell(results[0])})
		b.atMost(2, "`--worktree` again with "+name+", ms, against `git worktree add`", results[1].p50(), results[0].p50())
	}
	table([]string{"`--worktree --on`, one file changed", "KiB moved: first job", "again", "again, p50 ms", "`git worktree add`, p50 ms"}, rows)
	b.atMost(2, "`--worktree` again, KiB moved, against a repository a fiftieth of the size", sent[1], sent[0])
	return nil
}

// repository is the path of a git repository.
type repository string

// create commits count files of about 8 KB, 50 to a folder.
func (r repository) create(count int) error {
	for n := range count {
		var text strings.Builder
		for line := range 150 {
			fmt.Fprintf(&text, "const value%d = lookUp(%q)\n", line, rand.Text())
		}
		folder := filepath.Join(string(r), fmt.Sprint(n/50))
		if err := errors.Join(os.MkdirAll(folder, 0o755), os.WriteFile(filepath.Join(folder, fmt.Sprint(n, ".txt")), []byte(text.String()), 0o644)); err != nil {
			return err
		}
	}
	return r.commitAll()
}

// commitAll makes a repository of the files that are there.
func (r repository) commitAll() error {
	return errors.Join(r.git("init"), r.git("add", "."),
		r.git("-c", "user.name=bench", "-c", "user.email=bench@example.com", "commit", "-m", "Add the files"), r.git("repack", "-ad"))
}

func (r repository) git(args ...string) error {
	cmd := exec.Command("git", append([]string{"-C", string(r)}, args...)...)
	cmd.Env = append(os.Environ(), "GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1")
	return complete(cmd)
}

// relay passes connections on to a server, and counts their bytes in both directions.
type relay struct {
	listener net.Listener
	bytes    atomic.Int64
}

func startRelay(server string) (*relay, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r := &relay{listener: listener}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", server)
			if err != nil {
				_ = near.Close()
				continue
			}
			go r.pass(near, far)
			go r.pass(far, near)
		}
	}()
	return r, nil
}

func (r *relay) pass(to, from net.Conn) {
	_, _ = io.Copy(io.MultiWriter(r, to), from)
	_ = to.Close()
}

// Write counts.
func (r *relay) Write(p []byte) (int, error) {
	r.bytes.Add(int64(len(p)))
	return len(p), nil
}
