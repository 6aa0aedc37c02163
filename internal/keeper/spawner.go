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
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/wire"
)

// A keeper inherits the nice value, hard limits and groups of the caller that
// first needed it, and cannot give a job better ones. So a later caller that has
// better ones launches a spawner, which becomes the parent of that caller's jobs.
// The spawner only starts and reaps them. The keeper still does everything else,
// and its other jobs are not disturbed.
//
// Each job has its own connection. The keeper sends the job's stdin and output
// descriptors, and then a command. The spawner sends a spawnReply, and later
// the outcome. The keeper then closes the connection.

func init() { service.Define(service.Spawner, serveSpawner) }

type spawnReply struct {
	Process proc.ID `json:"process"`
	Error   string  `json:"error,omitempty"`
}

// serveSpawner is the main function of a spawner process. It returns when the keeper has exited.
func serveSpawner(ctx context.Context, p service.Process) error {
	lock, err := p.Slot.Acquire(ctx, service.HandoverTimeout)
	if err != nil {
		return err
	}
	defer lock.Release()
	catchSignals()
	own := procstate.Own()
	go func() { // ends with the process
		for {
			conn, err := service.Accept(lock)
			if err != nil {
				return
			}
			go func() {
				if err := serveSpawn(conn.(*net.UnixConn), own); err != nil {
					p.Log.Warn("cannot serve the keeper", "error", err)
				}
			}()
		}
	}()
	p.Ready()
	// The keeper's lock becomes free when the keeper exits.
	session := home.Session(filepath.Dir(filepath.Dir(p.Slot.Dir)))
	keeperLock, err := service.Lock(ctx, session.Keeper().Path("lock"))
	if err != nil {
		return err
	}
	return keeperLock.Close()
}

// serveSpawn starts and reaps one process for the keeper.
func serveSpawn(socket *net.UnixConn, own *protocol.ProcessState) error {
	conn := wire.New(socket)
	defer func() { _ = conn.Close() }()
	files, err := receiveFiles(socket)
	if len(files) != 2 { // a launcher connects only to check that the spawner is running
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
		return conn.Send(wire.Frame{Body: marshal.Pack(spawnReply{Error: err.Error()})})
	}
	defer process.release()
	return reportProcess(conn, process.ID, process.outcome)
}

// reportProcess sends a started process's id and then its outcome. It returns when
// the other side has closed the connection.
func reportProcess(conn *wire.Conn, id proc.ID, wait func() codec.Outcome) error {
	startErr := conn.Send(wire.Frame{Body: marshal.Pack(spawnReply{Process: id})})
	outcome := wait() // it must be reaped even if the other side has gone
	exitErr := conn.Send(wire.Frame{Body: marshal.Pack(outcome)})
	_, _ = conn.Receive()
	return errors.Join(startErr, exitErr)
}

// receiveFiles reads the descriptors that startInSpawner sends.
func receiveFiles(socket *net.UnixConn) (files []*os.File, err error) {
	const twoDescriptors = 2 * 4 // bytes
	control := make([]byte, syscall.CmsgSpace(twoDescriptors))
	// On macOS they are marked close-on-exec only after they arrive. Holding
	// ForkLock keeps a job that is started at that moment from inheriting them.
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

// startInSpawner asks the spawner at the other end of socket to start the command.
func (c command) startInSpawner(socket *net.UnixConn, stdin, output *os.File) (child, error) {
	release := func() { _ = socket.Close() }
	rights := syscall.UnixRights(int(stdin.Fd()), int(output.Fd()))
	if _, _, err := socket.WriteMsgUnix([]byte{0}, rights, nil); err != nil {
		release()
		return child{}, fmt.Errorf("its spawner has gone: %w", err)
	}
	return c.delegate(wire.New(socket), release)
}

// delegate has a spawner or a session leader start the command. If that fails, it calls release.
func (c command) delegate(parent *wire.Conn, release func()) (child, error) {
	var reply spawnReply
	err := parent.Send(wire.Frame{Body: marshal.Pack(c)})
	if err == nil {
		err = receive(parent, &reply)
	}
	if err != nil {
		reply.Error = fmt.Sprintf("the process that was to start it has gone: %v", err)
	}
	if reply.Error != "" {
		release()
		return child{}, errors.New(reply.Error)
	}
	return child{ID: reply.Process, parent: parent, release: release}, nil
}
