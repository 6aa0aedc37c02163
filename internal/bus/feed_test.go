package bus

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/subjects"
)

func TestFeedOfAStalledFollowerIsBounded(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	srv, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true})
	check(err)
	srv.Start()
	defer srv.WaitForShutdown()
	defer srv.Shutdown()
	conn, err := nats.Connect(srv.ClientURL(), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	check(err)
	defer conn.Close()

	var missed atomic.Bool
	resume := make(chan struct{})
	told := make(chan struct{})
	sub, err := (&Bus{Conn: conn}).Follow("stored", func(*Stored) { <-resume }, func() {
		if !missed.Swap(true) {
			close(told)
		}
	})
	check(err)
	m := &nats.Msg{Subject: subjects.Feed("stored"), Header: nats.Header{jetstream.SequenceHeader: {"1"}}, Data: make([]byte, 512<<10)}
	for range 2 * feedBytes / len(m.Data) {
		check(conn.PublishMsg(m))
		check(conn.Flush())
	}
	_, held, err := sub.Pending()
	close(resume)
	check(err)
	if held > feedBytes {
		t.Fatalf("the feed holds %d bytes", held)
	}
	select {
	case <-told:
	case <-time.After(time.Minute):
		t.Fatal("the follower was not told of what it missed")
	}
}
