package bus_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/bus/bustest"
)

func TestLargeReplyIsJoinedOnlyWhenWhole(t *testing.T) {
	conn := bustest.Connect(t, bustest.StartServer(t, smallPayload))
	sub, err := conn.SubscribeSync(bus.NewInbox(conn))
	check(t, err)
	body := bytes.Repeat([]byte("0123456789a"), bus.MaxBody(conn)/4)
	check(t, bus.Reply(conn, &nats.Msg{Subject: sub.Subject, Data: body}))
	pieces := make([]*nats.Msg, 3)
	for i := range pieces {
		pieces[i], err = sub.NextMsg(time.Minute)
		check(t, err)
	}

	var joiner bus.Joiner
	for _, i := range []int{0, 2, 0, 1} { // once with a piece lost, and then from the start
		if joiner.Add(pieces[i]) != nil {
			t.Fatalf("a reply was returned at piece %d", i)
		}
	}
	if whole := joiner.Add(pieces[2]); whole == nil || !bytes.Equal(whole.Data, body) {
		t.Fatal("the whole reply was not returned")
	}
}
