package delivery

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAClustersMissIsConfirmedOnlyAfterAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		misses := &missTracker{clustered: true, byKey: map[string]miss{}}
		if misses.confirm("a") {
			t.Error("the first miss was confirmed")
		}
		time.Sleep(staleLeaderWindow + time.Second)
		if !misses.confirm("a") {
			t.Error("a lasting miss was not confirmed")
		}
		if misses.confirm("b") {
			t.Error("the first miss of another key was confirmed")
		}
	})
}
