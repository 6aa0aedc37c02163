package main

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
)

// command is the job, for every system.
const command = "true"

func openBare(context.Context, Spec) (opened, error) {
	return opened{one: spawn(*shell, "-c", command)}, nil
}

func openSpooler(ctx context.Context, spec Spec) (opened, error) {
	tsp, err := program("tsp")
	if err != nil {
		return opened{}, err
	}
	// Its list of finished jobs is searched from the head.
	for name, value := range map[string]string{"TS_SOCKET": filepath.Join(spec.Dir, "socket"), "TMPDIR": spec.Dir, "TS_MAXFINISHED": "10"} {
		if err := os.Setenv(name, value); err != nil {
			return opened{}, err
		}
	}
	return opened{one: spawn(tsp, "-f", "-n", *shell, "-c", command)}, spawn(tsp, "-S", strconv.Itoa(workers))(ctx)
}
