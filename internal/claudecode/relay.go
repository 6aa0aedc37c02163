package claudecode

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"

	"github.com/jobcar/jobcar/internal/proc"
)

// relayPath is where the mod can be reached during one tool call.
func relayPath(toolUseID string) string {
	const maxDirBytes = 60 // a socket's path has about 100 bytes at most
	dir := os.TempDir()
	if len(dir) > maxDirBytes {
		dir = "/tmp"
	}
	digest := sha256.Sum256(fmt.Appendln(nil, os.Getppid(), toolUseID))
	return filepath.Join(dir, fmt.Sprintf("jobcar-%x.sock", digest[:12]))
}

// isSibling reports whether the other end of conn has the same parent as this process.
func isSibling(conn *net.UnixConn) bool {
	raw, err := conn.SyscallConn()
	if err != nil {
		return false
	}
	var pid int
	var peerErr error
	err = raw.Control(func(socket uintptr) { pid, peerErr = peerPID(int(socket)) })
	return err == nil && peerErr == nil && proc.Parent(pid) == os.Getppid()
}

// Relay connects the mod, which can only use a child process's pipes, to the MCP
// server. It writes an empty line once the server can connect, and ends when its input
// does.
func Relay(ctx context.Context, toolUseID string, fromMod io.Reader, toMod io.Writer) error {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: relayPath(toolUseID)})
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = listener.Close() })

	// The mod writes nothing until the server has connected. Reading from the start
	// notices a mod that gives up before then.
	pipeReader, pipeWriter := io.Pipe()
	go func() { // it ends with the process
		_, _ = io.Copy(pipeWriter, fromMod)
		_ = pipeWriter.Close()
		cancel()
	}()
	if _, err := fmt.Fprintln(toMod); err != nil {
		return err
	}
	server, err := acceptSibling(listener)
	if ctx.Err() != nil {
		return nil
	}
	if err != nil {
		return err
	}
	_ = listener.Close() // which removes the socket's file
	defer func() { _ = server.Close() }()
	context.AfterFunc(ctx, func() { _ = pipeWriter.Close() })
	go func() { _, _ = io.Copy(toMod, server) }() // it ends with the connection
	_, err = io.Copy(server, pipeReader)
	return err
}

func acceptSibling(listener *net.UnixListener) (*net.UnixConn, error) {
	for {
		conn, err := listener.AcceptUnix()
		if err != nil || isSibling(conn) {
			return conn, err
		}
		_ = conn.Close()
	}
}

// dialMod returns nil unless the mod is waiting for this tool call.
func dialMod(toolUseID string) *net.UnixConn {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: relayPath(toolUseID)})
	if err != nil {
		return nil
	}
	if !isSibling(conn) {
		_ = conn.Close()
		return nil
	}
	return conn
}
