// Package notify wakes a goroutine when there is something for it to look at.
package notify

// Notifier is a channel that one goroutine receives from. Notifications that it has
// not received yet are merged into one.
type Notifier chan struct{}

// New returns a Notifier with no notification pending.
func New() Notifier { return make(Notifier, 1) }

// Notify wakes the receiver. It never blocks.
func (n Notifier) Notify() {
	select {
	case n <- struct{}{}:
	default:
	}
}
