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

// specVariable passes Launch.Spec to the service.
const specVariable = "JOBCAR_SERVICE_SPEC"

// BasicVariables are passed on to every service, and to a job whose caller sent no environment.
var BasicVariables = []string{"PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "TZ", "TMPDIR"}

// serviceVariables are passed on to services too.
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
	Executable string   `json:"executable,omitempty"` // if empty, see FromThisProgram
	Spec       []byte   `json:"spec,omitempty"`       // JSON for the role's Main
	Env        []string `json:"env,omitempty"`        // in addition to the inherited variables
	Dir        string   `json:"dir,omitempty"`        // its initial directory; "/" if empty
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
	// The service would close the connection without saying why, so explain it here.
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
	launchLock, err := Lock(ctx, l.Slot.Path("launch"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = launchLock.Close() }()
	if conn, err := l.Slot.Dial(); err == nil {
		return conn, nil // another launcher was first
	}
	startErr := l.start(ctx, launchLock)
	conn, err := l.Slot.Dial()
	if err != nil && startErr != nil {
		return nil, startErr
	} else if err != nil {
		return nil, l.died()
	}
	return conn, nil
}

// ErrDied is wrapped by the error for a service that exited without giving a reason.
var ErrDied = codec.Unavailable.Errorf("ended as it started")

// RetryConnect repeats connect a few times while it fails with ErrDied, because a
// service may exit or be killed just as a caller reaches it.
func RetryConnect(ctx context.Context, connect func() error) error {
	const tries = 10
	delays := backoff.NewExponentialBackOff(backoff.WithInitialInterval(5*time.Millisecond), backoff.WithMultiplier(2))
	return backoff.Retry(func() error {
		err := connect()
		if errors.Is(err, ErrDied) {
			return err
		}
		return backoff.Permanent(err)
	}, backoff.WithContext(backoff.WithMaxRetries(delays, tries), ctx))
}

func (l Launch) died() error {
	err := fmt.Errorf("the %s %w; see %s", l.Slot.Role, ErrDied, l.Slot.Path("log"))
	if embedded() && os.Getenv(ProgramVariable) == "" {
		return fmt.Errorf("%w. If this program's init functions cannot run twice, name a jobcar binary in %s", err, ProgramVariable)
	}
	return err
}

// start launches the service, and returns when that is ready or has failed. The
// service holds a copy of launchLock until then, so even if this process is
// killed, nobody launches a second one.
func (l Launch) start(ctx context.Context, launchLock *os.File) (err error) {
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
	resultReader, resultWriter, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _ = resultReader.Close() }()

	// The shell puts the service in the background and exits. So the service is not
	// our child: we need not reap it, and whoever kills our process tree misses it.
	cmd := exec.Command("/bin/sh", "-c", `"$@" &`, "sh", l.Executable, "service", string(l.Slot.Role), l.Slot.Dir)
	cmd.Stdout = log
	cmd.Stderr = log
	cmd.ExtraFiles = []*os.File{resultWriter, launchLock}
	cmd.Dir = "/"
	if _, err := os.Stat(l.Dir); err == nil {
		cmd.Dir = l.Dir
	}
	cmd.Env = append(Inherit(BasicVariables, serviceVariables), l.Env...)
	// A service mostly passes messages, so more processors add wake-ups and little
	// speed. Syncs still overlap: Go hands the processor on during a slow system call.
	cmd.Env = append(cmd.Env, "GOMAXPROCS=1", proc.ServiceVariable+"="+string(l.Slot.Role), specVariable+"="+string(l.Spec))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	err = cmd.Run()
	_ = resultWriter.Close()
	if err != nil {
		return fmt.Errorf("start the %s: %w", l.Slot.Role, err)
	}

	defer context.AfterFunc(ctx, func() { _ = resultReader.Close() })()
	text, _ := io.ReadAll(resultReader)
	var outcome codec.Failure
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("start the %s: %w", l.Slot.Role, ctx.Err())
	case json.Unmarshal(text, &outcome) != nil:
		return l.died()
	case outcome.Error != nil:
		return outcome.Error
	}
	return nil
}
