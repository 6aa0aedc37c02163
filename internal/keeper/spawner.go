package keeper

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/procstate"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/wire"
)

// A keeper has the nice value, hard limits and groups of whoever first needed it,
// and cannot give a job better ones. A later caller that has them launches a
// spawner, which is then the parent of that caller's jobs. It only starts and
// reaps them: all else stays with the keeper, whose other jobs are not disturbed.
//
// Each job has one connection. The keeper sends the job's stdin and output, and
// then a command. The spawner answers with started, and later with the outcome.

func init() { service.Define(service.Spawner, serveSpawner) }

// started is a spawner's first answer.
type started struct {
	Process proc.ID `json:"process"`
	Error   string  `json:"error,omitempty"`
}

func receive(conn *wire.Conn, message any) error {
	frame, err := conn.Receive()
	if err != nil {
		return err
	}
	return marshal.Unpack(frame.Body, message)
}

// serveSpawner returns when the session has no keeper any more.
func serveSpawner(ctx context.Context, p service.Process) error {
	tenancy, err := p.Slot.Acquire(ctx, service.HandoverTimeout)
	if err != nil {
		return err
	}
	defer tenancy.Release()
	catchSignals()
	own := procstate.Own()
	go func() { // it ends with the process
		for {
			conn, err := service.Accept(tenancy)
			if err != nil {
				return
			}
			go func() {
				if err := spawnFor(conn.(*net.UnixConn), own); err != nil {
					p.Log.Warn("cannot serve the keeper", "error", err)
				}
			}()
		}
	}()
	p.Ready()
	dir := home.Session(filepath.Dir(filepath.Dir(p.Slot.Dir)))
	vacant, err := service.Lock(ctx, dir.Keeper().Path("lock"))
	if err != nil {
		return err
	}
	return vacant.Close()
}

// spawnFor runs one job's process for the keeper.
func spawnFor(socket *net.UnixConn, own *codec.ProcessState) error {
	conn := wire.New(socket)
	defer func() { _ = conn.Close() }()
	files, err := receiveFiles(socket)
	if len(files) != 2 { // the launcher only looks whether there is a spawner
		closeFiles(files...)
		return nil
	}
	var c command
	if err == nil {
		err = receive(conn, &c)
	}
	var process child
	if err == nil {
		process, err = c.start(own, files[0], files[1])
	}
	closeFiles(files...)
	if err != nil {
		return conn.Send(wire.Frame{Body: marshal.Pack(started{Error: err.Error()})})
	}
	unsent := conn.Send(wire.Frame{Body: marshal.Pack(started{Process: process.ID})})
	return errors.Join(unsent, conn.Send(wire.Frame{Body: marshal.Pack(process.outcome())}))
}

func receiveFiles(socket *net.UnixConn) (files []*os.File, err error) {
	const twoDescriptors = 2 * 4
	control := make([]byte, syscall.CmsgSpace(twoDescriptors))
	// Outside Linux they are marked close-on-exec only after they have arrived.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	_, n, _, _, err := socket.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	messages, err := syscall.ParseSocketControlMessage(control[:n])
	if err != nil || len(messages) == 0 {
		return nil, err
	}
	descriptors, err := syscall.ParseUnixRights(&messages[0])
	for _, fd := range descriptors {
		files = append(files, os.NewFile(uintptr(fd), "stdio"))
	}
	return files, err
}

// startThrough has the spawner at the other end of socket start the command.
func (c command) startThrough(socket *net.UnixConn, stdin, output *os.File) (child, error) {
	conn := wire.New(socket)
	var answer started
	_, _, err := socket.WriteMsgUnix([]byte{0}, syscall.UnixRights(int(stdin.Fd()), int(output.Fd())), nil)
	if err == nil {
		err = conn.Send(wire.Frame{Body: marshal.Pack(c)})
	}
	if err == nil {
		err = receive(conn, &answer)
	}
	if err != nil {
		answer.Error = fmt.Sprintf("its spawner has gone: %v", err)
	}
	if answer.Error != "" {
		_ = conn.Close()
		return child{}, errors.New(answer.Error)
	}
	return child{ID: answer.Process, spawner: conn}, nil
}

// outcomeFrom waits for the end of a process that a spawner has started.
func outcomeFrom(spawner *wire.Conn) (outcome codec.Outcome) {
	defer func() { _ = spawner.Close() }()
	if receive(spawner, &outcome) != nil {
		return codec.Outcome{Cause: codec.Lost, Detail: "its parent process died, so its outcome is unknown; it was not run again"}
	}
	return outcome
}
