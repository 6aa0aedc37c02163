package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
)

// handled is what every system's worker returns, after the job's output.
const handled = "done"

// commandFor returns the command that a peer's job carries. A task has none.
func commandFor(spec Spec) string {
	if spec.Way == workerTasks {
		return ""
	}
	return command
}

// perform does a job in a worker.
func perform(command string) (string, error) {
	if command == "" {
		return handled, nil
	}
	output, err := exec.Command(*shell, "-c", command).CombinedOutput()
	return string(output) + handled, err
}

// checkOutput makes sure that a submitter holds what the worker returned.
func checkOutput(output string, err error) error {
	if err == nil && output != handled {
		return fmt.Errorf("a job's result is %q", output)
	}
	return err
}

// startWorker runs the worker of a spec's kind in a process of its own. The reaper ends it.
func startWorker(spec Spec, address string) (*os.Process, error) {
	cmd := self(workerRole, spec.Kind, address)
	err := cmd.Start()
	return cmd.Process, err
}

// runWorker is that process.
func runWorker(ctx context.Context, kind, address string) error {
	err := kinds[kind].work(ctx, address)
	if err == nil {
		<-ctx.Done()
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return nil
	}
	return fmt.Errorf("the worker of %s: %w", kind, err)
}
