package sidecar

// maxRemembered bounds the recipients in an unreadRoom.
const maxRemembered = 1024

// unreadRoom is how many more messages each session elsewhere can be sent, as last
// counted. One that it has forgotten is counted again.
type unreadRoom map[string]int

// take uses up the room for one message, and reports whether there was any.
func (u unreadRoom) take(to string) bool {
	if u[to] <= 0 {
		return false
	}
	u[to]--
	return true
}

func (u unreadRoom) set(to string, room int) {
	if len(u) >= maxRemembered {
		clear(u)
	}
	u[to] = room
}
