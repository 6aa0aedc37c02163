// Package bell wakes a goroutine that has work to look for.
package bell

// Bell is received from by one goroutine. Rings that it has not heard yet count as one.
type Bell chan struct{}

// New returns a bell that has not rung.
func New() Bell { return make(Bell, 1) }

// Notify never blocks.
func (b Bell) Notify() {
	select {
	case b <- struct{}{}:
	default:
	}
}
