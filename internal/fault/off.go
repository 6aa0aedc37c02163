//go:build !faults

package fault

import "time"

// At does nothing in a release build.
func At(Point) {}

// Disabled is always false in a release build.
func Disabled(Guard) bool { return false }

// Armed is always false in a release build.
func Armed(Point) bool { return false }

// Long returns d in a release build.
func Long(d time.Duration) time.Duration { return d }
