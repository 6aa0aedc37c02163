package srt

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"al.essio.dev/pkg/shellescape"

	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/toolcall"
)

// Confinement is how to start a job in a sandbox.
type Confinement struct {
	// Prefix goes before the job's own command line.
	Prefix []string
	Env    []string
}

// Confine returns how to apply a policy. The wrapper is a command that calls Run
// with the arguments that follow it.
func Confine(policy Policy, view View, wrapper []string) (*Confinement, error) {
	if err := policy.findPrograms(); err != nil {
		return nil, err
	}
	const maxArgBytes = 128<<10 - 1 // that Linux passes to a program
	encoded := marshal.JSON.Encode(policy)
	if len(encoded) > maxArgBytes {
		return nil, fmt.Errorf("it protects too many paths (%d)", len(policy.DenyRead)+len(policy.DenyWrite))
	}
	return &Confinement{Prefix: append(slices.Clone(wrapper), string(encoded)), Env: view.environment()}, nil
}

// Run is the first process of a confined job. Its arguments are a policy and a
// command line. It returns the status that a shell would give.
func Run(args []string) (status int, err error) {
	var policy Policy
	if len(args) < 2 || json.Unmarshal([]byte(args[0]), &policy) != nil {
		return 0, errors.New("the arguments must be a policy and a command")
	}
	own := []string{filepath.Dir(os.Getenv(artifact.ResultVariable))}
	if checkout := os.Getenv(artifact.CheckoutVariable); checkout != "" {
		own = append(own, checkout)
	}
	for i, dir := range own {
		own[i] = toolcall.RealPath(dir)
		if !filepath.IsAbs(dir) || !contains(policy.Home, own[i]) {
			return 0, fmt.Errorf("the job's own directory %q must lie in %s", dir, policy.Home)
		}
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM)

	held, err := holdPlaceholders(policy)
	if err != nil {
		return 0, err
	}
	defer held.release()
	settings, err := unnamedFile(policy.Home, marshal.JSON.Encode(policy.settings(own)))
	if err != nil {
		return 0, err
	}
	defer func() { _ = settings.Close() }()

	command := append([]string{"exec", "/usr/bin/env", "PATH=" + os.Getenv("PATH")}, args[1:]...)
	settingsPath := fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), settings.Fd())
	cmd := exec.Command(policy.Program, "--settings", settingsPath, "-c", shellescape.QuoteCommand(command))
	cmd.Env = append(os.Environ(), "PATH="+policy.Path)
	cmd.Stdin = os.Stdin
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	return supervise(cmd, signals)
}

// unnamedFile returns a file that no other sandboxed command can change before srt reads it.
func unnamedFile(dir string, content []byte) (*os.File, error) {
	file, err := os.CreateTemp(dir, "srt")
	if err != nil {
		return nil, err
	}
	removeErr := os.Remove(file.Name())
	_, writeErr := file.Write(content)
	if err := errors.Join(removeErr, writeErr); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// supervise passes signals on to srt. srt exits 0 after one has ended its
// command, which must not pass for success.
func supervise(cmd *exec.Cmd, signals <-chan os.Signal) (status int, err error) {
	const signalled = 128
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	select {
	case received := <-signals:
		_ = cmd.Process.Signal(syscall.SIGTERM) // it may have ended
		<-ended                                 // the signal decides the status
		return signalled + int(received.(syscall.Signal)), nil
	case err = <-ended:
	}
	if cmd.ProcessState == nil {
		return 0, err
	}
	if wait := cmd.ProcessState.Sys().(syscall.WaitStatus); wait.Signaled() {
		return signalled + int(wait.Signal()), nil
	}
	return cmd.ProcessState.ExitCode(), nil
}
