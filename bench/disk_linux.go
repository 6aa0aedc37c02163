package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The kernel's struct seccomp_notif and struct seccomp_notif_resp.
type (
	notification struct {
		id uint64
		_  [72]byte
	}
	response struct {
		id    uint64
		_     int64
		_     int32
		flags uint32
	}
)

// start runs cmd under a seccomp filter that stops each sync until this process
// lets it go on. Unlike a preloaded library it also catches Go's direct system
// calls, and unlike ptrace it leaves signals and spawning alone. It needs Linux 5.19.
func (d *disk) start(cmd *exec.Cmd) error {
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // for good: the filter is this thread's, and ends with it
		listener, err := filterSyncs()
		if err != nil {
			started <- fmt.Errorf("intercept syncs with seccomp: %w", err)
			return
		}
		go d.serve(listener)
		started <- cmd.Start()
	}()
	return <-started
}

func filterSyncs() (listener int, err error) {
	const number, arguments = 0, 16 // offsets in struct seccomp_data, on a little-endian machine
	load := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
	}
	unless := func(test uint16, value uint32, skip uint8) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jf: skip}
	}
	stop := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF}
	allow := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}

	filter := []unix.SockFilter{load(number)}
	for _, call := range []uint32{unix.SYS_FSYNC, unix.SYS_FDATASYNC, unix.SYS_MSYNC, unix.SYS_SYNCFS, unix.SYS_SYNC} {
		filter = append(filter, unless(unix.BPF_JEQ, call, 1), stop)
	}
	// Opening a file for synced writes counts as one sync: see count.
	for _, c := range []struct{ call, argument, flags uint32 }{{unix.SYS_OPENAT, 2, unix.O_DSYNC}, {unix.SYS_PWRITEV2, 5, unix.RWF_DSYNC | unix.RWF_SYNC}} {
		filter = append(filter, unless(unix.BPF_JEQ, c.call, 4), load(arguments+8*c.argument), unless(unix.BPF_JSET, c.flags, 1), stop, allow)
	}
	filter = append(filter, allow)

	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return 0, err
	}
	// Without WAIT_KILLABLE_RECV, a signal would restart a sync that is being held.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV | unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags,
		uintptr(unsafe.Pointer(&unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})))
	if errno != 0 {
		return 0, errno
	}
	return int(fd), nil
}

// serve returns when no process has the filter any more.
func (d *disk) serve(listener int) {
	defer func() { _ = unix.Close(listener) }()
	ioctl := func(request uintptr, argument unsafe.Pointer) bool {
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(listener), request, uintptr(argument))
		return errno == 0
	}
	release := func(id uint64) {
		// Go's own timers can be a millisecond late.
		for left := unix.NsecToTimespec(d.delay.Load()); left.Nano() > 0 && errors.Is(unix.Nanosleep(&left, &left), unix.EINTR); {
			continue
		}
		d.syncs.Add(1)
		ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&response{id: id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}))
	}
	for {
		events := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		_, _ = unix.Poll(events, -1)
		var n notification
		switch {
		case events[0].Revents&unix.POLLHUP != 0:
			return
		case events[0].Revents&unix.POLLIN == 0 || !ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&n)): // interrupted
		case d.delay.Load() == 0:
			release(n.id)
		default:
			go release(n.id)
		}
	}
}

// count returns the syncs so far. A filter cannot tell which file a write is for,
// so it refuses to answer for a process that keeps one open for synced writes.
func (d *disk) count(root int) (int64, error) {
	for _, pid := range descendants(root) {
		files, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fdinfo", pid))
		for _, file := range files {
			if procField(procFile(pid, "fdinfo/"+file.Name()), "flags", "%o")&unix.O_DSYNC != 0 {
				path, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%s", pid, file.Name()))
				return 0, fmt.Errorf("%s is held open with O_DSYNC, so its syncs are neither counted nor slowed", path)
			}
		}
	}
	return d.syncs.Load(), nil
}
