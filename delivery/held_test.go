package delivery

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/marshal"
)

// Results of several groups and of single jobs arrive in any order, between takes and restarts.
func TestGroupsAreHeldAndReleasedInOrder(t *testing.T) {
	for seed := range uint64(100) {
		checkHeldResults(t, rand.New(rand.NewPCG(seed, 0)))
		if t.Failed() {
			t.Fatalf("with seed %d", seed)
		}
	}
}

func checkHeldResults(t *testing.T, random *rand.Rand) {
	x := newIndex(newState())
	x.apply(event{Kind: eventAdvanced})
	series := ids.NewSeries(ids.JobPrefix)
	deliveries := ids.NewSeries(ids.DeliveryPrefix)

	groupOf := map[string]string{} // "" for a single job
	toCome := map[string]int{}     // by group
	var jobIDs []string
	for _, name := range []string{"a", "", "b", "c", ""} {
		count := 1 + random.IntN(12)
		for range count {
			id := series.Next()
			groupOf[id] = name
			jobIDs = append(jobIDs, id)
		}
		if name != "" {
			origin, first, _ := ids.Split(jobIDs[len(jobIDs)-count])
			members := []IDRange{{Origin: origin, First: first, Count: count}}
			x.apply(event{Kind: eventGroupStarted, At: random.Int64N(3), Group: &Group{ID: name, Name: name, Epoch: 1, Members: members}})
			toCome[name] = count
		}
	}
	random.Shuffle(len(jobIDs), func(i, j int) { jobIDs[i], jobIDs[j] = jobIDs[j], jobIDs[i] })

	taken := map[string]bool{}
	lastRank := map[string]int{}
	take := func() (count int) {
		req := request{maxItems: 1 + random.IntN(5), wants: func(*pending) bool { return true }}
		picked := x.pickBatch(req)
		for _, p := range picked.members {
			group := groupOf[p.id]
			rank := slices.Index(releaseOrder, p.status)
			if taken[p.id] || toCome[group] > 0 || group != "" && rank < lastRank[group] || len(picked.members) > req.maxItems {
				t.Errorf("%s of group %q is offered twice, too early or out of order", p.id, group)
			}
			taken[p.id] = true
			lastRank[group] = rank
			x.apply(event{Kind: eventAcked, Delivery: deliveries.Next(), Jobs: []string{p.id}})
			x.drop(p)
		}
		return len(picked.members)
	}
	for _, id := range jobIDs {
		status := releaseOrder[random.IntN(len(releaseOrder))]
		x.add(pending{id: id, epoch: 1, status: status, finishedAt: random.Int64N(3), expiresAt: 1})
		for range 2 { // a result may arrive again
			x.apply(event{Kind: eventMemberEnded, Member: id, Status: status})
		}
		if groupOf[id] != "" {
			toCome[groupOf[id]]--
		}
		switch random.IntN(4) {
		case 0:
			take()
		case 1:
			saved := marshal.Pack(x.state)
			x.state = &state{}
			if err := marshal.Unpack(saved, x.state); err != nil {
				t.Fatal(err)
			}
			x.rebuild()
		}
	}
	for !t.Failed() && len(taken) < len(jobIDs) {
		if take() == 0 {
			t.Errorf("only %d of %d results are delivered", len(taken), len(jobIDs))
		}
	}
	for _, g := range x.Groups {
		if !g.Status.Done || g.Status.Unfinished() != 0 {
			t.Errorf("group %s ends as %+v", g.ID, g.Status)
		}
	}
}
