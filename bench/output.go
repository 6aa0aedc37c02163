package main

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"

	"github.com/jobcar/jobcar/codec"
)

func capture(ctx context.Context, b *bench) error {
	const gigabyte = 1_000_000_000
	r := b.newRig()
	defer r.close()
	producer := func(bytes int) string { return fmt.Sprintf("yes 'a line of build output' | head -c %d", bytes) }
	captured := func(bytes int) work {
		return func(context.Context) error {
			var job codec.Job
			var out codec.Output
			if err := r.decode(&job, "start", producer(bytes), "print much"); err != nil {
				return err
			}
			if err := r.decode(&out, "output", job.ID, "--max_bytes", "100"); err != nil || out.Size == int64(bytes) {
				return err
			}
			return fmt.Errorf("%d bytes of %d were captured", out.Size, bytes)
		}
	}
	// As many jobs as follow, so that only their size differs.
	rounds := 1 + fewRounds()
	if _, err := (Load{Lead: rounds - 1}).apply(ctx, captured(gigabyte/50)); err != nil {
		return err
	}
	small, err := peakRSS(r)
	if err != nil {
		return err
	}
	results, err := compare(ctx, rounds, Load{},
		doing("piped to `cat`", spawn(*shell, "-c", producer(gigabyte)+" | cat >/dev/null")), doing("captured", captured(gigabyte)))
	if err != nil {
		return err
	}
	printTimes("1 GB of output", results)
	b.atLeast(0.5, "capturing 1 GB, MB/s, against a pipe to `cat`", 1e6/results[1].p50(), 1e6/results[0].p50())
	large, err := peakRSS(r)
	b.atMost(1.1, "flat memory: the services' peak RSS, MiB, with 1 GB against 20 MB", large, small)
	return err
}

func reading(ctx context.Context, b *bench) error {
	r := b.newRig()
	defer r.close()
	var job codec.Job
	file := filepath.Join(b.dir, "ten-megabytes")
	if err := r.decode(&job, "start", "--env", "FILE="+file, `seq 2000000 | head -c 10000000 | tee "$FILE"`, "print ten megabytes"); err != nil {
		return err
	}
	results, err := compare(ctx, *rounds, briefly,
		doing("`cat`", piped("cat", file)), doing("`logs`", piped(r.binary, r.args("logs", job.ID)...)), doing("`output`", piped(r.binary, r.args("output", job.ID)...)))
	if err != nil {
		return err
	}
	printTimes("10 MB, read through a pipe", results)
	b.atMost(5, "`logs` of 10 MB, ms, against `cat`", results[1].p50(), results[0].p50())
	b.atMost(15, "`output` of 10 MB, ms, against `cat`", results[2].p50(), results[0].p50())
	return nil
}

// piped runs a program and reads its output, as a harness would.
func piped(name string, args ...string) work {
	buffer := make([]byte, 1<<20)
	return func(context.Context) error {
		cmd := exec.Command(name, args...)
		out, err := cmd.StdoutPipe()
		if err = cmp.Or(err, cmd.Start()); err != nil {
			return err
		}
		var n, total int
		for err == nil {
			n, err = out.Read(buffer)
			total += n
		}
		if err := cmd.Wait(); err != nil || total >= 10_000_000 {
			return err
		}
		return fmt.Errorf("only %d bytes came", total)
	}
}
