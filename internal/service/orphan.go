package service

import (
	"path/filepath"
	"strings"

	"github.com/jobcar/jobcar/internal/proc"
)

// Orphan is a running service that does not hold the slot that it was launched for.
type Orphan struct {
	proc.ID
	Slot Slot
}

// Orphans returns the orphans whose slots are under dir. Each has either been
// displaced, or is still starting.
func Orphans(dir string) (orphans []Orphan) {
	for _, p := range proc.Services() {
		// The command line is: PROGRAM service ROLE DIR.
		if len(p.Args) != 4 || p.Args[1] != "service" || !strings.HasPrefix(p.Args[3], dir+string(filepath.Separator)) {
			continue
		}
		slot := Slot{Dir: p.Args[3], Role: Role(p.Args[2])}
		if holder, _ := slot.Holder(); holder != p.ID {
			orphans = append(orphans, Orphan{p.ID, slot})
		}
	}
	return orphans
}

// Recheck makes the service check at once whether it has been displaced.
func (o Orphan) Recheck() { o.Signal(checkSignal) }
