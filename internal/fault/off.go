//go:build !faults

package fault

// At does nothing in a release build.
func At(Point) {}

// Disabled is always false in a release build.
func Disabled(Guard) bool { return false }

// Armed is always false in a release build.
func Armed(Point) bool { return false }
