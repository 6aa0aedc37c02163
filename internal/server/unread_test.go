package server

import (
	"strconv"
	"testing"
)

func TestUnreadRoomIsBounded(t *testing.T) {
	var room unreadRoom
	for i := range 10 * maxRemembered {
		room.set(strconv.Itoa(i), 1)
		if len(room.left) > maxRemembered {
			t.Fatalf("it has %d recipients", len(room.left))
		}
		if !room.take(strconv.Itoa(i)) || room.take(strconv.Itoa(i)) {
			t.Fatal("room for one message is not room for exactly one")
		}
	}
}
