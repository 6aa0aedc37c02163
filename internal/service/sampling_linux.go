package service

import _ "unsafe" // for go:linkname

//go:linkname sampledFile github.com/nats-io/nats-server/v2/server/pse.procStatFile
var sampledFile string

// stopServerSampling ends the timer with which nats-server, merely by being
// linked, reads its CPU use every second. That is nearly all that an idle sidecar
// or keeper would do. The server has no switch for it, but gives up at the first
// file that it cannot read.
//
// Only the name's length changes, so the timer sees either name whole.
//
//go:norace
func stopServerSampling() { sampledFile = sampledFile[:0] }
