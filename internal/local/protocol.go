// Package local connects to a sidecar on the same machine, through its socket in the home,
// or directly if it is in this process.
//
// The socket carries the same operations and bodies as the NATS request subjects.
// It exists as well because it keeps a caller's environment off the bus, works while
// the broker is down, and tells each side at once when the other dies.
package local

import (
	"fmt"
	"os"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/settings"
)

// Version is the version of the socket protocol.
const Version = 1

// Kinds of frame. A request's kind is its operation.
const (
	KindHello   = "hello"
	KindReply   = "reply"
	KindError   = "error"
	KindStarted = "started" // before the reply to a foreground start: the job's id
	KindDown    = "down"    // the sidecar was told to end, and must not be restarted
)

// Hello opens a connection.
type Hello struct {
	Version int    `json:"v"`
	Session string `json:"session"`
	// Token proves that the client is the wrapped job whose session it names.
	Token string `json:"token,omitempty"`
	// WantSettings asks for the sidecar's settings.
	WantSettings bool `json:"curious,omitempty"`
}

// Welcome answers a Hello.
type Welcome struct {
	Version  int                `json:"v"`
	Settings *settings.Settings `json:"settings,omitempty"`
	Build    string             `json:"build,omitempty"`    // see Build
	Detached bool               `json:"detached,omitempty"` // it was launched as a service, so it can be launched again
	// Confined says how the client is more confined than the sidecar, if it is. Such a client is sent no settings.
	Confined string `json:"confined,omitempty"`
}

// Build identifies this program's file, so that `up` can tell when that has been replaced.
func Build() string {
	path, _ := proc.Executable()
	stat, err := os.Stat(path)
	if err != nil {
		return ""
	}
	return fmt.Sprint(stat.Size(), stat.ModTime().UnixNano())
}

// DecodeError decodes the body of an error reply.
func DecodeError(body []byte) error {
	var failure codec.Failure
	if err := marshal.Unpack(body, &failure); err != nil || failure.Error == nil {
		return codec.Internal.Errorf("the sidecar sent an error that cannot be read")
	}
	return failure.Error
}
