package sidecar

import (
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/confine"
	"github.com/jobcar/jobcar/internal/protocol"
)

// harmless lists what a caller may do that is more confined than the sidecar:
// look, take results, and talk. None starts, types into or signals a process.
var harmless = []string{
	codec.OpList.Name, codec.OpGet.Name, codec.OpWait.Name, codec.OpResult.Name, codec.OpOutput.Name, codec.OpLogs.Name, codec.OpRead.Name,
	codec.OpDaemonList.Name, codec.OpDaemonStatus.Name, codec.OpDaemonWait.Name,
	codec.OpInbox.Name, codec.OpAck.Name, protocol.OpHold.Name, codec.OpWhy.Name, codec.OpDeadList.Name, codec.OpSessionShow.Name, codec.OpSessionList.Name,
	codec.OpHubJobs.Name, codec.OpHubWait.Name, codec.OpHubSend.Name, codec.OpHubPeers.Name, codec.OpYield.Name,
}

// permit refuses an operation that would take the client out of its sandbox.
func (c *socketConn) permit(op string) error {
	if c.confined == "" || slices.Contains(harmless, op) {
		return nil
	}
	return confine.Refusal(op, c.confined)
}
