package service

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/confine"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/proc"
)

const specVariable = "JOBCAR_SERVICE_SPEC"

// BasicVariables are the whole environment of a job that has no caller's, and
// most of a service's.
var BasicVariables = []string{"PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "TZ", "TMPDIR"}

var serviceVariables = []string{"XDG_CONFIG_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR", "GORACE", fault.DirVariable, ProgramVariable, confine.ServeVariable}

// Inherit returns this process's values of the named variables.
func Inherit(names ...[]string) (env []string) {
	for _, list := range names {
		for _, name := range list {
			if value, set := os.LookupEnv(name); set {
				env = append(env, name+"="+value)
			}
		}
	}
	return env
}

// Launch says how to start a service.
type Launch struct {
	Slot       Slot     `json:"slot"`
	Executable string   `json:"executable,omitempty"` // this program, if empty
	Spec       []byte   `json:"spec,omitempty"`       // JSON for the role's Main
	Env        []string `json:"env,omitempty"`        // beyond the basic variables
	Dir        string   `json:"dir,omitempty"`        // where it begins; the root, if empty
}

// Ensure connects to the service, and first starts it if it is not running.
func (l Launch) Ensure(ctx context.Context) (net.Conn, error) {
	if !launched.inPlace() { // the path may lead to a new home by now
		return nil, ErrDisplaced
	}
	conn, err := l.ensure(ctx)
	if err != nil || l.Slot.Role.servesConfined() {
		return conn, confine.Explain(err)
	}
	// The service would hang up without a word.
	if how := confine.Self(conn); how != "" {
		_ = conn.Close()
		return nil, confine.Refusal("using the home's "+string(l.Slot.Role), how)
	}
	return conn, nil
}

func (l Launch) ensure(ctx context.Context) (net.Conn, error) {
	if conn, err := l.Slot.Reach(ctx); err == nil {
		return conn, nil
	}
	if err := confine.Check(); err != nil {
		return nil, err
	}
	turn, err := Lock(ctx, l.Slot.Path("launch"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = turn.Close() }()
	if conn, err := l.Slot.Dial(); err == nil {
		return conn, nil
	}
	failure := l.start(ctx, turn)
	conn, err := l.Slot.Dial()
	if err != nil && failure != nil {
		return nil, failure
	} else if err != nil {
		return nil, l.died()
	}
	return conn, nil
}

// ErrDied is in the error of a service that vanished without saying why.
var ErrDied = codec.Unavailable.Errorf("ended as it started")

// RetryConnect repeats connect a few times while it fails with ErrDied, since a
// service may be leaving, or be killed, just as it is reached.
func RetryConnect(ctx context.Context, connect func() error) error {
	const tries = 10
	pace := backoff.NewExponentialBackOff(backoff.WithInitialInterval(5*time.Millisecond), backoff.WithMultiplier(2))
	return backoff.Retry(func() error {
		err := connect()
		if errors.Is(err, ErrDied) {
			return err
		}
		return backoff.Permanent(err)
	}, backoff.WithContext(backoff.WithMaxRetries(pace, tries), ctx))
}

func (l Launch) died() error {
	err := fmt.Errorf("the %s %w; see %s", l.Slot.Role, ErrDied, l.Slot.Path("log"))
	if embedded() && os.Getenv(ProgramVariable) == "" {
		return fmt.Errorf("%w. If this program's init functions cannot run twice, name a jobcar binary in %s", err, ProgramVariable)
	}
	return err
}

// start returns when the service is ready or has failed. The service shares the
// turn until then, so a launcher that is killed lets no second one in.
func (l Launch) start(ctx context.Context, turn *os.File) (err error) {
	if l.Executable == "" {
		if l, err = l.FromThisProgram(); err != nil {
			return err
		}
	}
	log, err := os.OpenFile(l.Slot.Path("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	report, reporter, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _ = report.Close() }()

	// The shell forks and exits, so the service is nobody's child to reap or to kill.
	cmd := exec.Command("/bin/sh", "-c", `"$@" &`, "sh", l.Executable, "service", string(l.Slot.Role), l.Slot.Dir)
	cmd.Stdout = log
	cmd.Stderr = log
	cmd.ExtraFiles = []*os.File{reporter, turn}
	cmd.Dir = "/"
	if _, err := os.Stat(l.Dir); err == nil {
		cmd.Dir = l.Dir
	}
	cmd.Env = append(Inherit(BasicVariables, serviceVariables), l.Env...)
	// A service mostly passes messages. A second processor would only be woken for each.
	cmd.Env = append(cmd.Env, "GOMAXPROCS=1", proc.ServiceVariable+"="+string(l.Slot.Role), specVariable+"="+string(l.Spec))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	err = cmd.Run()
	_ = reporter.Close()
	if err != nil {
		return fmt.Errorf("start the %s: %w", l.Slot.Role, err)
	}

	defer context.AfterFunc(ctx, func() { _ = report.Close() })()
	said, _ := io.ReadAll(report)
	var outcome codec.Failure
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("start the %s: %w", l.Slot.Role, ctx.Err())
	case json.Unmarshal(said, &outcome) != nil:
		return l.died()
	case outcome.Error != nil:
		return outcome.Error
	}
	return nil
}
