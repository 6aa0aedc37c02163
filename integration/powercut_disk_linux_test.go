//go:build powercut

package integration

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
)

const sectorSize = 512

// disk is a file system in memory that knows what has been synced. It promises
// no more than POSIX does: a file's content is safe once the file is synced, and
// a name once its directory is. A sector, and a rename, are all or nothing.
//
// nats-server does not sync the directory of a new block, and relies on the file
// system to write names in order and with any sync, as ext4 does. Its directory
// alone gets that here.
type disk struct {
	mu       sync.Mutex
	random   *rand.Rand
	root     *diskNode
	unsynced []nameChange
	changes  int // writes, syncs and changes of names so far

	// cutAt is the number of the change just before which the power fails.
	cutAt    int
	off      chan struct{} // closed then
	survivor *diskNode     // the root as it is found afterwards
	released chan struct{} // closed to let the syncs that never finished return

	// keepNothing makes a cut take all that was not synced, and not a random part.
	keepNothing bool
	// onSync may take a sync out, or make it fail.
	onSync func(path string) syncFate
}

type syncFate int

const (
	syncDone syncFate = iota
	syncIgnored
	syncCut // the power fails first
	// syncFailed drops what was to be written, as Linux does: a later sync succeeds without it.
	syncFailed
)

// nameChange is a creation, removal or rename.
type nameChange struct {
	number int
	links  []nameLink
	server bool // in the directory of nats-server
}

// nameLink points a name at a node, or removes it if that is nil.
type nameLink struct {
	dir  *diskNode
	name string
	node *diskNode
}

// storedName is a name as it is on the platter, with the number of its last change.
type storedName struct {
	node   *diskNode
	number int
}

func newDisk(random *rand.Rand) *disk {
	d := &disk{random: random, off: make(chan struct{}), released: make(chan struct{})}
	d.root = d.newNode(syscall.S_IFDIR | 0o700)
	return d
}

// newDiskWith returns a disk that has had these directories for long.
func newDiskWith(random *rand.Rand, dirs ...string) *disk {
	d := newDisk(random)
	for _, name := range dirs {
		d.root.storedNames[name] = storedName{node: d.newNode(syscall.S_IFDIR | 0o700)}
	}
	return d
}

// afterCut returns the disk as it is found when the power is back.
func (d *disk) afterCut() *disk {
	next := newDisk(d.random)
	next.root = d.survivor
	next.onSync = d.onSync
	return next
}

func (d *disk) isOff() bool {
	select {
	case <-d.off:
		return true
	default:
		return false
	}
}

// count notes a change that is about to be made. The caller holds the lock.
func (d *disk) count() {
	d.changes++
	if d.changes == d.cutAt {
		d.cutLocked()
	}
}

func (d *disk) changeCount() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.changes
}

// atNextSync decides the fate of the next sync of the named file, and closes the channel then.
func (d *disk) atNextSync(name string, fate syncFate) <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	reached := make(chan struct{})
	d.onSync = func(path string) syncFate {
		if !strings.HasSuffix(path, name) {
			return syncDone
		}
		d.onSync = nil
		close(reached)
		return fate
	}
	return reached
}

// cut decides what survives. From then on no sync finishes, so nothing that a
// process does in the moment before it is killed can be acknowledged.
func (d *disk) cut() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cutLocked()
}

func (d *disk) cutLocked() {
	if d.isOff() {
		return
	}
	keepInFour := d.random.IntN(5)
	if d.keepNothing {
		keepInFour = 0
	}
	inOrder := true
	for _, change := range d.unsynced {
		keep := d.random.IntN(4) < keepInFour
		if change.server {
			inOrder = inOrder && keep
			keep = inOrder
		}
		if keep {
			change.store()
		}
	}
	d.survivor = d.survive(d.root)
	close(d.off)
}

func (d *disk) survive(n *diskNode) *diskNode {
	left := d.newNode(n.mode)
	left.modified = n.modified
	left.data = d.survivingData(n)
	left.stored = slices.Clone(left.data)
	for _, name := range slices.Sorted(maps.Keys(n.storedNames)) {
		if child := n.storedNames[name].node; child != nil {
			left.storedNames[name] = storedName{node: d.survive(child)}
		}
	}
	return left
}

// survivingData is a file's synced content, with none, some or all of the rest.
// Where the file has grown and its sectors were not written, there are zeros.
func (d *disk) survivingData(n *diskNode) []byte {
	if d.keepNothing || len(n.dirty) == 0 && len(n.data) == len(n.stored) {
		return slices.Clone(n.stored)
	}
	between := min(len(n.stored), len(n.data)) + d.random.IntN(max(len(n.stored)-len(n.data), len(n.data)-len(n.stored))+1)
	size := []int{len(n.stored), len(n.data), len(n.data), between}[d.random.IntN(4)]
	data := resized(slices.Clone(n.stored), size)
	keepInTwo := d.random.IntN(3)
	for _, sector := range slices.Sorted(maps.Keys(n.dirty)) {
		if d.random.IntN(2) < keepInTwo {
			copySector(data, n.data, sector)
		}
	}
	return data
}

func resized(data []byte, size int) []byte {
	return append(data[:min(len(data), size)], make([]byte, max(0, size-len(data)))...)
}

func copySector(to, from []byte, sector int) {
	if start := sector * sectorSize; start < min(len(to), len(from)) {
		copy(to[start:], from[start:min(len(from), start+sectorSize)])
	}
}

// rename records a change of names. The caller holds the lock.
func (d *disk) rename(links ...nameLink) {
	d.count()
	d.unsynced = append(d.unsynced, nameChange{d.changes, links, isServers(links[0].dir.Path(nil) + "/" + links[0].name)})
}

func isServers(path string) bool { return strings.Contains(path, "/broker/jetstream") }

func (c nameChange) store() {
	for _, link := range c.links {
		if link.dir.storedNames[link.name].number < c.number {
			link.dir.storedNames[link.name] = storedName{link.node, c.number}
		}
	}
}

func (d *disk) sync(n *diskNode) syscall.Errno {
	d.mu.Lock()
	d.count()
	path := n.Path(nil)
	fate := syncDone
	if d.onSync != nil {
		fate = d.onSync(path)
	}
	if fate == syncCut {
		d.cutLocked()
	}
	if d.isOff() {
		d.mu.Unlock()
		<-d.released
		return syscall.EIO
	}
	defer d.mu.Unlock()
	switch fate {
	case syncIgnored:
		return 0
	case syncFailed:
		clear(n.dirty)
		return syscall.EIO
	case syncDone, syncCut:
	}
	n.stored = resized(n.stored, len(n.data))
	for sector := range n.dirty {
		copySector(n.stored, n.data, sector)
	}
	clear(n.dirty)
	d.unsynced = slices.DeleteFunc(d.unsynced, func(c nameChange) bool {
		covered := c.server && isServers(path) || slices.ContainsFunc(c.links, func(link nameLink) bool { return link.dir == n })
		if covered {
			c.store()
		}
		return covered
	})
	return 0
}
