package driver

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"

	"github.com/jobcar/jobcar/internal/agent"
)

// exitTimeout is how long an agent has to exit once its stdin or stdout has closed, and
// how long its output is read after it has exited.
const exitTimeout = time.Second

// process is the running agent. The keeper ends whatever is left of it when the driver exits.
type process struct {
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout *os.File
	exited chan struct{}
}

func startProcess(argv []string, stderr io.Writer) (*process, error) {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stderr = stderr
	cmd.WaitDelay = exitTimeout
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	// Wait would close a StdoutPipe before the agent's last words have been read.
	stdout, agentsEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	cmd.Stdout = agentsEnd
	if err := errors.Join(cmd.Start(), agentsEnd.Close()); err != nil {
		return nil, fmt.Errorf("could not be started: %w", err)
	}
	p := &process{cmd: cmd, stdin: stdin, stdout: stdout, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // ProcessState has the status
		close(p.exited)
		_ = stdout.SetReadDeadline(time.Now().Add(exitTimeout)) // one of its children may hold the pipe open
	}()
	return p, nil
}

func (p *process) awaitExit() bool {
	select {
	case <-p.exited:
		return true
	case <-time.After(exitTimeout):
		return false
	}
}

// close tells the agent that the conversation is over, and gives it a moment to save it.
func (p *process) close() {
	_ = p.stdin.Close() // it is already closed if the agent has exited
	p.awaitExit()
}

// describeEnd says why the agent's stdout has ended.
func (p *process) describeEnd(definition agent.Definition) string {
	const commandNotFound = 127 // as a shell reports it
	switch {
	case !p.awaitExit():
		return "closed its stdout before it had answered"
	case p.cmd.ProcessState.ExitCode() == commandNotFound:
		return "was not found: " + definition.InstallHint()
	}
	return fmt.Sprintf("died before it had answered (%s)", p.cmd.ProcessState)
}
