package bus

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/subjects"
)

func TestPlanFitsTheAccount(t *testing.T) {
	const mb = 1_000_000
	limited := func(limits jetstream.AccountLimits, reserved uint64) jetstream.Tier {
		return jetstream.Tier{Limits: limits, ReservedStore: reserved}
	}
	quota := jetstream.AccountLimits{MaxStore: 12 * mb}
	for name, c := range map[string]struct {
		account  jetstream.AccountInfo
		replicas int
		total    int64
		refusal  string
	}{
		"no limits":         {account: jetstream.AccountInfo{Tier: limited(jetstream.AccountLimits{MaxStore: -1}, 0)}, replicas: 1},
		"quota":             {account: jetstream.AccountInfo{Tier: limited(quota, 0)}, replicas: 1, total: 9 * mb},
		"partly reserved":   {account: jetstream.AccountInfo{Tier: limited(quota, 8*mb)}, replicas: 1, total: 3 * mb},
		"replicas share it": {account: jetstream.AccountInfo{Tier: limited(quota, 0)}, replicas: 3, total: 3 * mb},
		"a tier is for one": {account: jetstream.AccountInfo{Tiers: map[string]jetstream.Tier{"R3": limited(quota, 0)}}, replicas: 3, total: 9 * mb},
		"no such tier":      {account: jetstream.AccountInfo{Tiers: map[string]jetstream.Tier{"R1": limited(quota, 0)}}, replicas: 3, refusal: "--replicas"},
		"used up":           {account: jetstream.AccountInfo{Tier: limited(quota, 12*mb)}, replicas: 1, refusal: "max_file"},
		"too few streams":   {account: jetstream.AccountInfo{Tier: limited(jetstream.AccountLimits{MaxStore: -1, MaxStreams: 5}, 0)}, replicas: 1, refusal: "max_streams"},
	} {
		known := survey{account: c.account, streams: map[subjects.Stream]*jetstream.StreamInfo{}}
		p, err := known.plan(subjects.Streams(), c.replicas, 0)
		var total int64
		for _, size := range p.maxBytes {
			total += size
		}
		if total != c.total || (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s: planned %d bytes, with error %v", name, total, err)
		}
	}
}
