package codex

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/toolcall"
)

// A sandboxed job is three programs, one inside the other:
//
//	jobcar codex-sandbox PLAN SHELL ARGS…    adds the job's own directory to the sandbox
//	codex sandbox …                          applies it
//	jobcar codex-sandboxed SHELL ARGS…       runs the shell
//
// `codex sandbox` changes the directory and the environment, and dies of any
// signal. So the first program sends the directory, the environment and each signal
// to the last one through a pipe.
const (
	ConfineCommand  = "codex-sandbox"
	ConfinedCommand = "codex-sandboxed"
)

// Confinement is the plan that ConfineCommand is given, as JSON.
type Confinement struct {
	// Program is Codex, and Env the environment to start it with.
	Program string         `json:"program"`
	Env     []string       `json:"env"`
	State   map[string]any `json:"state"`
	// Home is jobcar's state directory.
	Home string `json:"home"`
	// Offline takes the network away, where Codex would filter it through a proxy that ends with Codex.
	Offline bool `json:"offline,omitempty"`
}

// startMessage is the first message through the pipe. Each later one is a signal.
type startMessage struct {
	Dir string
	Env []string
}

// relayedSignals are the signals that reach a job from its terminal, or from jobcar.
var relayedSignals = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH}

func executable() (string, error) {
	path, err := os.Executable()
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// state returns the sandbox with what a job needs: it may write its own result and checkout,
// and nothing else in jobcar's home, even if that lies in a writable root.
func (c Confinement) state(self string) (sandbox, error) {
	s := sandbox(c.State)
	home, homeErr := filepath.EvalSymlinks(c.Home)
	own, ownErr := filepath.EvalSymlinks(filepath.Dir(os.Getenv(artifact.ResultVariable)))
	if err := errors.Join(homeErr, ownErr); err != nil {
		return nil, err
	}
	if !strings.HasPrefix(own, home+"/") { // the path may go through a link, which a job could have changed
		return nil, fmt.Errorf("$%s does not lie in %s", artifact.ResultVariable, home)
	}
	if s.hidesFiles() {
		s.set(self, "read")
	}
	s.set(home, "deny") // it has the bus's secret, with which a job could start another outside the sandbox
	s.set(own, "write")
	if checkout := os.Getenv(artifact.CheckoutVariable); checkout != "" {
		if checkout = toolcall.RealPath(checkout); !strings.HasPrefix(checkout, home+"/") {
			return nil, fmt.Errorf("$%s does not lie in %s", artifact.CheckoutVariable, home)
		}
		s.set(checkout, "write")
	}
	if c.Offline {
		s.profile()["network"] = "restricted"
	}
	return s, nil
}

// Run runs a job's shell in the sandbox, and returns its exit status.
func (c Confinement) Run(argv []string) (int, error) {
	self, selfErr := executable()
	dir, dirErr := os.Getwd()
	state, stateErr := c.state(self)
	reader, writer, pipeErr := os.Pipe()
	if err := errors.Join(selfErr, dirErr, stateErr, pipeErr); err != nil {
		return 0, err
	}
	// A stop sends SIGTERM to the processes that have the job's id in their environment.
	// Setting it only inside spares Codex's own process, which would die at once.
	inside := []string{envProgram, proc.JobVariable + "=" + os.Getenv(proc.JobVariable), self, ConfinedCommand}
	cmd := attached(slices.Concat([]string{c.Program, "sandbox", "--sandbox-state-json", string(marshal.JSON.Encode(state)), "--"}, inside, argv))
	cmd.Dir = state.dir()
	cmd.Env = c.Env
	var stderr strings.Builder
	cmd.Stderr = &stderr
	cmd.ExtraFiles = []*os.File{reader}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of reach of signals for the job's group
	signals := make(chan os.Signal, len(relayedSignals))
	signal.Notify(signals, relayedSignals...)
	if err := errors.Join(cmd.Start(), reader.Close()); err != nil {
		return 0, err
	}
	go func() { // until this process exits
		messages := gob.NewEncoder(writer)
		err := messages.Encode(startMessage{Dir: dir, Env: os.Environ()})
		for err == nil {
			err = messages.Encode(<-signals)
		}
	}()
	status, err := exitStatus(cmd)
	if err == nil && !strings.Contains(stderr.String(), shellStarted) {
		err = errors.New(strings.TrimSpace(stderr.String()))
	}
	return status, err
}

// shellStarted tells Run that what Codex wrote to stderr was only warnings, which
// are no part of the job's output.
const shellStarted = "\x00started\x00"

// RunConfined is the part of Run that is inside the sandbox.
func RunConfined(argv []string) (int, error) {
	const pipe = 3
	syscall.CloseOnExec(pipe)
	messages := gob.NewDecoder(os.NewFile(pipe, "pipe"))
	var start startMessage
	if err := messages.Decode(&start); err != nil {
		return 0, err
	}
	// Catch these signals to survive them. If they were ignored, the shell would inherit that.
	signal.Notify(make(chan os.Signal, 1), relayedSignals...)
	stopping := make(chan os.Signal, 1)
	signal.Notify(stopping, syscall.SIGTERM)
	cmd := attached(argv)
	cmd.Dir = start.Dir
	cmd.Env = start.Env
	cmd.Stderr = os.Stdout // a job has one stream of output
	for _, name := range []string{"CODEX_SANDBOX", "CODEX_SANDBOX_NETWORK_DISABLED"} {
		if value, set := os.LookupEnv(name); set {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	fmt.Fprint(os.Stderr, shellStarted)
	go func() { // until this process exits
		var received syscall.Signal
		for messages.Decode(&received) == nil {
			if received != syscall.SIGTERM || !arrives(stopping) {
				_ = syscall.Kill(-cmd.Process.Pid, received) // it may just have ended
			}
		}
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // the pipe has closed, so the outer process was killed
	}()
	return exitStatus(cmd)
}

// arrives reports whether this process gets a signal too. Then it was sent to each
// of the job's processes, and passing it on would cut their clean-up short.
func arrives(signals <-chan os.Signal) bool {
	select {
	case <-signals:
		return true
	case <-time.After(500 * time.Millisecond):
		return false
	}
}

// attached prepares a command with this process's standard streams.
func attached(argv []string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin = os.Stdin
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	return cmd
}

// exitStatus waits for a command, and returns its status as a shell would.
func exitStatus(cmd *exec.Cmd) (int, error) {
	if err := cmd.Wait(); cmd.ProcessState == nil {
		return 0, err
	}
	if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return cmd.ProcessState.ExitCode(), nil
}
