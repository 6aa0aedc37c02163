package keeper

import (
	"math"
	"net"
	"syscall"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/wire"
)

// accept serves sidecars, one after the other, until the listener is closed.
func (k *keeper) accept(listener net.Listener) {
	for {
		conn, err := service.Accept(listener)
		if err != nil {
			return
		}
		k.serveSidecar(wire.New(conn))
	}
}

// serveSidecar handles one sidecar's requests until its connection ends.
func (k *keeper) serveSidecar(conn *wire.Conn) {
	defer func() { _ = conn.Close() }()
	var hello attachRequest
	if receive(conn, &hello) != nil {
		return
	}
	k.attach(conn, hello)
	var mode CloseMode // of the last request
	for {
		var r request
		if receive(conn, &r) != nil {
			break
		}
		k.handle(r, conn)
		mode = r.CloseMode
	}
	k.detach(mode)
}

// attach makes conn the current sidecar, and sends it the snapshot.
func (k *keeper) attach(conn *wire.Conn, hello attachRequest) {
	k.mu.Lock()
	defer k.mu.Unlock()
	snapshot := Snapshot{Version: version, Instance: k.instance, State: k.state, OpenFiles: openFilesLimit(), Watches: true, Masks: true}
	for _, j := range k.jobs {
		snapshot.Jobs = append(snapshot.Jobs, j.report)
	}
	for _, report := range k.exits.reports {
		snapshot.Jobs = append(snapshot.Jobs, report)
	}
	k.sidecar = conn
	k.restartSpec = hello.RestartSpec
	k.unreported = false
	k.changed.Notify()
	// Sent under the lock, so that no later report can arrive before it.
	_ = conn.Send(wire.Frame{Kind: kindSnapshot, Body: marshal.Pack(snapshot)})
}

// detach records that the sidecar has gone. The mode is empty if it died.
func (k *keeper) detach(mode CloseMode) {
	onPurpose := mode != ""
	k.mu.Lock()
	k.sidecar = nil
	k.closeMode = mode
	if onPurpose && k.restartSpec != nil && !k.restartSpec.WithoutJobs {
		k.restartSpec = nil // it ran in the foreground, and its user has ended it
	}
	k.mu.Unlock()
	if onPurpose {
		k.sidecarLeft.Notify()
	}
	k.changed.Notify()
}

// openFilesLimit returns the keeper's limit on file descriptors, or 0 if that is unknown.
func openFilesLimit() int {
	var limit syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	return int(min(limit.Cur, math.MaxInt32))
}

// handle applies every part of a request. It never waits for a job or for the sidecar.
func (k *keeper) handle(r request, from *wire.Conn) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.exits.collect(r.Collected)
	if r.Spawn != nil {
		k.spawn(*r.Spawn)
	}
	if j := k.jobs[r.Restart]; j != nil && j.daemon != nil {
		if len(r.Argv) > 0 {
			j.argv.Store(&r.Argv)
		}
		j.daemon.requestRestart(r.Number)
	}
	if r.Input != nil {
		offset, err := k.applyInput(*r.Input)
		sendReply(from, r.Call, offset, err)
	}
	if r.SetWatch != nil {
		sendReply(from, r.Call, 0, k.setWatch(*r.SetWatch))
	}
	if r.MaskTranscript != "" {
		var transcript *maskedTranscript // nil for a job that has ended, whose copy is final
		if j := k.jobs[r.MaskTranscript]; j != nil {
			transcript = j.transcript
		}
		go func() { sendReply(from, r.Call, 0, transcript.update()) }()
	}
	if j := k.jobs[r.Stored]; j != nil {
		j.forgetWatchEvents(r.StoredEvent)
	}
	if j := k.jobs[r.Stop]; j != nil {
		j.stop(codec.Stopped)
	}
	if j := k.jobs[r.Watch]; j != nil {
		go j.output.watch(r.Past)
	}
}

// sendReply answers a call, and does not wait for the sidecar to read that.
func sendReply(to *wire.Conn, call uint64, offset int64, err error) {
	reply := inputReply{Offset: offset}
	if err != nil {
		reply.Error = codec.AsError(err)
	}
	frame := wire.Frame{Call: call, Kind: kindInputReply, Body: marshal.Pack(reply)}
	go func() { _ = to.Send(frame) }() // if this sidecar has gone, the client asks the next one
}

// spawn adds a job to the table, and runs it in its own goroutine. The caller holds k.mu.
func (k *keeper) spawn(s Spawn) {
	j := newJob(k, s)
	k.jobs[s.ID] = j
	if s.Daemon == nil {
		go j.run()
		return
	}
	k.exits.collect([]string{s.ID}) // a daemon keeps its id, so an earlier exit may still be there
	j.daemon = newDaemon(j)
	go j.daemon.run()
}

// send sends a frame to the sidecar. If there is none, it wakes supervise, which may start one.
func (k *keeper) send(kind string, body []byte) {
	sidecar := k.currentSidecar()
	if sidecar == nil {
		k.changed.Notify()
		return
	}
	_ = sidecar.Send(wire.Frame{Kind: kind, Body: body}) // if it has gone, the next one gets a snapshot
}

func (k *keeper) currentSidecar() *wire.Conn {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.sidecar
}
