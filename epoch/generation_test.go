package epoch

import (
	"math/rand/v2"
	"strconv"
	"testing"
)

func TestFenceAdmitsOnlyTheCurrentConversation(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	var g Generation
	conversations := []string{"none has epoch 0"}
	for range 200 {
		name := []string{"", "", "a", "b", "A"}[random.IntN(5)]
		g.Advance(KeyOf(name))
		g.Closed = random.IntN(10) == 0
		if name == "" {
			name = "unnamed " + strconv.Itoa(len(conversations))
		}
		conversations = append(conversations, name)
		for epoch, its := range append(conversations, "still to come") {
			if want := its == name && !g.Closed; g.Admits(uint64(epoch)) != want {
				t.Fatalf("in %q (closed: %v), epoch %d of %q is admitted: %v", name, g.Closed, epoch, its, !want)
			}
		}
	}
}

func TestOnlyTheOldestConversationsAreForgotten(t *testing.T) {
	var g Generation
	for range maxKeyed + 1 {
		g.Advance(KeyOf("a"))
	}
	if len(g.Keyed) != maxKeyed || g.Admits(1) || !g.Admits(2) {
		t.Errorf("%d are kept", len(g.Keyed))
	}
}
