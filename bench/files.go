package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/jobcar/jobcar/codec"
)

const natsCLI = "github.com/nats-io/natscli/nats@v0.5.1"

// carrier takes a file to another party and back, through a server of its own.
type carrier struct {
	name    string
	servers *servers
	rigs    []*rig
	// carry writes the file that comes back into a folder, under the same name.
	carry       func(file, folder string) error
	commandPeak int64 // the highest RSS of its commands so far
}

// files times a large file's way to a runner and back, after one of a tenth of its size.
func files(ctx context.Context, b *bench) error {
	install := exec.Command("go", "install", natsCLI)
	install.Env = append(os.Environ(), "GOBIN="+b.dir)
	if err := errors.Join(b.installServer(), complete(install)); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(b.dir, "files")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	objects := &carrier{name: "`nats object put` and `get`, twice"}
	jobcar := &carrier{name: "`start --on --file`, `wait` and `fetch`"}
	for i, c := range []*carrier{objects, jobcar} {
		// `nats object put` sends faster than a server syncs, and overflows the usual buffer.
		if c.servers, err = startServers(ctx, b.binary, filepath.Join(dir, fmt.Sprint(i)), 1, "max_buffered_size: 1GB"); err != nil {
			return err
		}
		defer c.close()
	}
	if err := errors.Join(objects.useObjectStore(filepath.Join(b.dir, "nats"), dir), jobcar.useRunner(b.binary, dir)); err != nil {
		return err
	}

	var peaks []float64
	for _, size := range []int64{*fileSize * 100_000, *fileSize * 1_000_000} {
		file := filepath.Join(dir, "large")
		results, err := compare(ctx, 1+fewRounds(), Load{}, objects.contender(file, size), jobcar.contender(file, size))
		if err != nil {
			return err
		}
		megabytes := float64(size) / 1e6
		rate := func(r *result) float64 { return 1000 * megabytes / r.p50() }
		var rows [][]string
		for i, c := range []*carrier{objects, jobcar} {
			services, err := peakRSS(c.rigs...)
			if err != nil {
				return err
			}
			rows = append(rows, []string{c.name, p50Column.cell(results[i]), figure(rate(results[i])),
				figure(mebibytes(c.commandPeak)), figure(services), figure(mebibytes(usageOf(c.servers.processes[0].Pid).peakRSS))})
			if c == jobcar {
				peaks = append(peaks, services+mebibytes(c.commandPeak))
			}
		}
		title := fmt.Sprintf("%g MB, there and back", megabytes)
		table([]string{title, "p50 ms", "MB/s", "peak RSS, MiB: a command", "sidecars and keepers", "server"}, rows)
		b.atLeast(0.5, title+", MB/s, against `nats object`", rate(results[1]), rate(results[0]))
	}
	b.atMost(1.1, fmt.Sprintf("flat memory: jobcar's peak RSS, MiB, with %d MB against a tenth", *fileSize), peaks[1], peaks[0])
	return nil
}

// contender carries new random bytes in each turn, and compares what comes back. Neither step is timed.
func (c *carrier) contender(file string, size int64) contender {
	folder := file + ".back"
	timed := doing(c.name, func(context.Context) error { return c.carry(file, folder) }).after(func(context.Context) error {
		return errors.Join(os.RemoveAll(folder), os.Mkdir(folder, 0o700), writeRandom(file, size))
	})
	return contender{c.name, func(ctx context.Context, l Load) (Turn, error) {
		turn, err := timed.take(ctx, l)
		if err != nil {
			return turn, err
		}
		return turn, complete(exec.Command("cmp", file, filepath.Join(folder, filepath.Base(file))))
	}}
}

func writeRandom(path string, size int64) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.CopyN(file, rand.Reader, size)
	return errors.Join(err, file.Sync(), file.Close())
}

func (c *carrier) useObjectStore(program, dir string) error {
	object := func(args ...string) error {
		cmd := exec.Command(program, append([]string{"--no-context", "--server", c.servers.URL(), "--creds", c.servers.operator, "--timeout", "1m", "object"}, args...)...)
		cmd.Env = []string{"HOME=" + dir}
		_, err := c.run(cmd)
		return err
	}
	c.carry = func(file, folder string) error {
		for _, to := range []string{filepath.Join(folder, "at-the-runner"), filepath.Join(folder, filepath.Base(file))} {
			name := rand.Text()
			if err := object("put", "files", file, "--name", name, "--no-progress"); err != nil {
				return err
			}
			if err := object("get", "files", name, "--output", to, "--no-progress"); err != nil {
				return err
			}
			file = to
		}
		return nil
	}
	return object("add", "files")
}

func (c *carrier) useRunner(binary, dir string) error {
	hub := newRig(binary, dir)
	runner := newRig(binary, dir)
	c.rigs = []*rig{hub, runner}
	if err := errors.Join(c.servers.join(hub), c.servers.join(runner)); err != nil {
		return err
	}
	c.carry = func(file, folder string) error {
		var job codec.Job
		out, err := c.run(hub.command("start", "--background=true", "--on", runner.session, "--file", file, `mv "$JOBCAR_INPUTS"/* "$JOBCAR_ARTIFACTS"`, "return a file"))
		if err := errors.Join(err, json.Unmarshal(out, &job)); err != nil {
			return err
		}
		if _, err := c.run(hub.command("wait", job.ID, "--timeout", "10m")); err != nil {
			return err
		}
		_, err = c.run(hub.command("fetch", job.ID, "--to", folder))
		return err
	}
	return errors.Join(complete(hub.command("up")), complete(runner.command("up", "--allow", hub.session)))
}

// run returns a command's output, and samples its memory. The peak that wait(2) reports would include this process's.
func (c *carrier) run(cmd *exec.Cmd) ([]byte, error) {
	var out, problems bytes.Buffer
	cmd.Stdout = &out
	cmd.Stderr = &problems
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	done := make(chan error)
	go func() { done <- cmd.Wait() }()
	for {
		select {
		case <-time.After(20 * time.Millisecond):
			c.commandPeak = max(c.commandPeak, usageOf(cmd.Process.Pid).peakRSS)
		case err := <-done:
			if err != nil {
				return nil, fmt.Errorf("%s: %w: %s%s", cmd, err, &out, &problems)
			}
			return out.Bytes(), nil
		}
	}
}

func (c *carrier) close() {
	for _, r := range c.rigs {
		r.close()
	}
	c.servers.close()
}

// peakRSS adds up the peaks of the rigs' services, in MiB.
func peakRSS(rigs ...*rig) (float64, error) {
	var total usage
	for _, r := range rigs {
		pids, err := r.services()
		if err != nil {
			return 0, err
		}
		for _, pid := range pids {
			total = total.plus(usageOf(pid))
		}
	}
	return mebibytes(total.peakRSS), nil
}
