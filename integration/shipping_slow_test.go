//go:build slow

package integration

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/jobcar/jobcar/subjects"
)

func TestShippingSurvivesTheDeathOfItsStreamsLeader(t *testing.T) {
	f := newCluster(t)
	hub, runner := f.member("hub"), f.member("runner")
	runner.ok("up", "--allow", "hub")
	operator := f.dial("operator")
	leader := f.leader(operator, subjects.BodyStream)
	data := noise(24 << 20)
	pieces, err := operator.SubscribeSync(subjects.Places("hub").Piece(subjects.Any, 4))
	check(t, err)
	check(t, operator.Flush())
	id := hub.start(fmt.Sprintf("cp '%s' $JOBCAR_ARTIFACTS/big", f.write("big", data)), "--on", "runner")
	_, err = pieces.NextMsg(stepTimeout)
	check(t, err)
	leader.process.kill()

	results := hub.drain()
	equal(t, []any{len(results), results[0].Omitted}, []any{1, ""})
	runner.destroyRunner()
	equal(t, sha256.Sum256([]byte(hub.ok("read", "artifact://"+id+"/big"))), sha256.Sum256(data))
}
