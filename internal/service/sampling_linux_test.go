package service

import (
	"testing"

	"github.com/nats-io/nats-server/v2/server/pse"
)

// An upgrade of the server that renames its variable would still compile.
func TestTheServersSamplingCanBeStopped(t *testing.T) {
	stopServerSampling()
	if err := pse.ProcUsage(new(float64), new(int64), new(int64)); err == nil {
		t.Error("the server still finds the file that it samples")
	}
}
