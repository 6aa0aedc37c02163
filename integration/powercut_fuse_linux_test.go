//go:build powercut

package integration

import (
	"context"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// diskNode is a file, directory, link or socket of a disk, served through FUSE.
// The embedded Inode has a directory's current names.
type diskNode struct {
	fs.Inode
	disk        *disk
	mode        uint32
	modified    time.Time
	data        []byte       // as processes see it
	stored      []byte       // as it is on the platter
	dirty       map[int]bool // the sectors that the next sync writes
	storedNames map[string]storedName
}

func (d *disk) newNode(mode uint32) *diskNode {
	return &diskNode{disk: d, mode: mode, modified: time.Now(), dirty: map[int]bool{}, storedNames: map[string]storedName{}}
}

func (d *disk) mount(dir string) (*fuse.Server, error) {
	cached := time.Hour // nothing changes but through the kernel
	return fs.Mount(dir, d.root, &fs.Options{
		EntryTimeout: &cached, AttrTimeout: &cached, NegativeTimeout: &cached, UID: uint32(os.Getuid()), GID: uint32(os.Getgid()),
		MountOptions: fuse.MountOptions{DirectMountStrict: true, DisableXAttrs: true},
		OnAdd:        func(ctx context.Context) { d.root.attach(ctx, d) },
	})
}

// attach makes the tree that survived a cut the current one of d.
func (n *diskNode) attach(ctx context.Context, d *disk) {
	n.disk = d
	for name, stored := range n.storedNames {
		n.AddChild(name, n.NewPersistentInode(ctx, stored.node, fs.StableAttr{Mode: stored.node.mode & syscall.S_IFMT}), false)
		stored.node.attach(ctx, d)
	}
}

func (n *diskNode) lock() (unlock func()) {
	n.disk.mu.Lock()
	return n.disk.mu.Unlock
}

func (n *diskNode) describe(out *fuse.Attr) {
	out.Mode = n.mode
	out.Size = uint64(len(n.data))
	out.Nlink = 1
	out.SetTimes(&n.modified, &n.modified, &n.modified)
}

func (n *diskNode) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	defer n.lock()()
	n.describe(&out.Attr)
	return 0
}

func (n *diskNode) Setattr(_ context.Context, _ fs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	defer n.lock()()
	if mode, set := in.GetMode(); set {
		n.mode = n.mode&syscall.S_IFMT | mode
	}
	if size, set := in.GetSize(); set {
		n.disk.count()
		n.touch(min(int(size), len(n.data)), max(int(size), len(n.data)))
		n.data = resized(n.data, int(size))
	}
	n.describe(&out.Attr)
	return 0
}

func (n *diskNode) touch(from, to int) {
	n.modified = time.Now()
	for sector := from / sectorSize; sector*sectorSize < to; sector++ {
		n.dirty[sector] = true
	}
}

func (n *diskNode) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	*out = fuse.StatfsOut{Bsize: 4096, Frsize: 4096, Blocks: 1 << 24, Bfree: 1 << 24, Bavail: 1 << 24, NameLen: 255}
	return 0
}

func (n *diskNode) Open(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return nil, fuse.FOPEN_KEEP_CACHE, 0
}

// Flush asks the kernel to send no more of them. This process also starts
// programs, and cannot answer while one closes its files between fork and exec.
func (n *diskNode) Flush(context.Context, fs.FileHandle) syscall.Errno { return syscall.ENOSYS }

func (n *diskNode) Read(_ context.Context, _ fs.FileHandle, to []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	defer n.lock()()
	return fuse.ReadResultData(to[:copy(to, n.data[min(int(offset), len(n.data)):])]), 0
}

func (n *diskNode) Write(_ context.Context, _ fs.FileHandle, data []byte, offset int64) (uint32, syscall.Errno) {
	defer n.lock()()
	n.disk.count()
	end := int(offset) + len(data)
	n.data = resized(n.data, max(len(n.data), end))
	copy(n.data[offset:], data)
	n.touch(int(offset), end)
	return uint32(len(data)), 0
}

// Fsync also serves fdatasync, a directory's sync, and each write under O_SYNC.
func (n *diskNode) Fsync(context.Context, fs.FileHandle, uint32) syscall.Errno { return n.disk.sync(n) }

func (n *diskNode) add(ctx context.Context, name string, mode uint32, data string, out *fuse.EntryOut) *fs.Inode {
	defer n.lock()()
	child := n.disk.newNode(mode)
	child.data = []byte(data)
	child.stored = []byte(data)
	child.describe(&out.Attr)
	n.disk.rename(nameLink{n, name, child})
	return n.NewPersistentInode(ctx, child, fs.StableAttr{Mode: mode & syscall.S_IFMT})
}

func (n *diskNode) Create(ctx context.Context, name string, _, mode uint32, out *fuse.EntryOut) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	return n.add(ctx, name, syscall.S_IFREG|mode, "", out), nil, 0, 0
}

func (n *diskNode) Mkdir(ctx context.Context, name string, mode uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.add(ctx, name, syscall.S_IFDIR|mode, "", out), 0
}

func (n *diskNode) Mknod(ctx context.Context, name string, mode, _ uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.add(ctx, name, mode, "", out), 0
}

func (n *diskNode) Symlink(ctx context.Context, target, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.add(ctx, name, syscall.S_IFLNK|0o777, target, out), 0
}

func (n *diskNode) Readlink(context.Context) ([]byte, syscall.Errno) {
	defer n.lock()()
	return slices.Clone(n.data), 0
}

func (n *diskNode) Unlink(_ context.Context, name string) syscall.Errno {
	defer n.lock()()
	n.disk.rename(nameLink{n, name, nil})
	return 0
}

func (n *diskNode) Rmdir(ctx context.Context, name string) syscall.Errno {
	if len(n.GetChild(name).Children()) > 0 {
		return syscall.ENOTEMPTY
	}
	return n.Unlink(ctx, name)
}

func (n *diskNode) Rename(_ context.Context, name string, parent fs.InodeEmbedder, newName string, flags uint32) syscall.Errno {
	if flags&fs.RENAME_EXCHANGE != 0 {
		return syscall.EINVAL
	}
	if replaced := parent.EmbeddedInode().GetChild(newName); replaced != nil && len(replaced.Children()) > 0 {
		return syscall.ENOTEMPTY
	}
	defer n.lock()()
	n.disk.rename(nameLink{n, name, nil}, nameLink{parent.(*diskNode), newName, n.GetChild(name).Operations().(*diskNode)})
	return 0
}
