//go:build slow

package integration

import (
	"testing"

	"github.com/jobcar/jobcar/codec"
)

func TestKeeperOfTheLastReleaseIsGivenNoSecret(t *testing.T) {
	w := newWorld(t)
	g := w.gate()
	w.released().start(g.wait())
	oldKeeper := w.service("keeper")
	w.ok("up")
	equal(t, w.service("keeper"), oldKeeper)
	w.fails(codec.InvalidArgument, "cannot mask secrets", "start", `echo "$TOKEN"`, "--secret", secretFlag)
	g.open()
	lacksOnDisk(t, w.home, secretHalf)
}
