package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

// The roles in which this program starts itself.
const reaperRole, driverRole, workerRole = "as-reaper", "as-driver", "as-worker"

// self returns this program in a role, which may have arguments, with the flags that it was given.
func self(role ...string) *exec.Cmd {
	var args []string
	flag.Visit(func(f *flag.Flag) { args = append(args, "-"+f.Name+"="+f.Value.String()) })
	cmd := exec.Command("/proc/self/exe", append(args, role...)...)
	cmd.Stderr = os.Stderr
	return cmd
}

// system is a job system in a process tree of its own. A reaper is the root, so
// that even a server which detaches stays in the tree, is counted and is ended.
// Below it a driver starts the servers and submits the jobs.
type system struct {
	Spec
	reaper *exec.Cmd
	calls  *rpc.Client
	driver *os.Process
	// suspended are the processes that run only in the system's turns: the driver, and a worker that polls.
	suspended []*os.Process
	disk      *disk
}

// pipes makes a connection of two pipes.
type pipes struct {
	io.Reader
	io.WriteCloser
}

// startSystem starts a system. With a disk, its syncs go through that.
func (b *bench) startSystem(ctx context.Context, spec Spec, d *disk) (_ *system, err error) {
	if spec.Dir, err = os.MkdirTemp(b.dir, ""); err != nil {
		return nil, err
	}
	spec.Binary = b.binary
	s := &system{Spec: spec, reaper: self(reaperRole), disk: d}
	s.reaper.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C is for this process, which ends the rest in order
	if kinds[spec.Kind].ownNetwork {
		withOwnNetwork(s.reaper.SysProcAttr)
	}
	to, errIn := s.reaper.StdinPipe()
	from, errOut := s.reaper.StdoutPipe()
	if err := errors.Join(errIn, errOut); err != nil {
		return nil, err
	}
	if d != nil {
		err = d.start(s.reaper)
	} else {
		err = s.reaper.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", spec.Name, err)
	}
	s.calls = rpc.NewClient(pipes{from, to})
	var pids []int
	if err = s.call(ctx, "Open", spec, &pids); err != nil {
		s.close()
		return nil, err
	}
	for _, pid := range pids {
		process, _ := os.FindProcess(pid) // cannot fail on Unix
		s.suspended = append(s.suspended, process)
	}
	s.driver = s.suspended[0]
	return s, nil
}

// startSystems starts all or none. newDisk may return nil.
func (b *bench) startSystems(ctx context.Context, specs []Spec, newDisk func() *disk) ([]*system, error) {
	systems := make([]*system, len(specs))
	var starting errgroup.Group
	for i, spec := range specs {
		starting.Go(func() (err error) {
			systems[i], err = b.startSystem(ctx, spec, newDisk())
			return err
		})
	}
	if err := starting.Wait(); err != nil {
		closeAll(systems)
		return nil, err
	}
	for _, s := range systems {
		ran[s.Kind] = true
	}
	return systems, nil
}

func realDisk() *disk { return nil }

func (s *system) call(ctx context.Context, method string, args, reply any) error {
	select {
	case call := <-s.calls.Go("Driver."+method, args, reply, nil).Done:
		return call.Error
	case <-ctx.Done():
		return ctx.Err()
	}
}

// take runs a turn. Between its turns the driver is suspended, or a peer that
// polls would take time from the others.
func (s *system) take(ctx context.Context, l Load) (Turn, error) {
	if err := s.signal(syscall.SIGCONT); err != nil {
		return Turn{}, err
	}
	if most := kinds[s.Kind].maxBurst; most > 0 {
		l.Burst = min(l.Burst, most)
	}
	turn := new(Turn)
	if err := s.call(ctx, "Take", l, turn); err != nil {
		return Turn{}, err
	}
	return *turn, s.signal(syscall.SIGSTOP)
}

func (s *system) signal(signal os.Signal) (err error) {
	for _, process := range s.suspended {
		err = errors.Join(err, process.Signal(signal))
	}
	return err
}

// close returns when every process of the system is gone.
func (s *system) close() {
	_ = s.signal(syscall.SIGTERM)
	_ = s.signal(syscall.SIGCONT)
	_ = s.calls.Close()
	_ = s.reaper.Wait()
	_ = os.RemoveAll(s.Dir)
}

func closeAll(systems []*system) {
	var closing errgroup.Group
	for _, s := range systems {
		if s != nil {
			closing.Go(func() error { s.close(); return nil })
		}
	}
	_ = closing.Wait()
}

// spent is what a system has used so far.
type spent struct {
	submitter, rest usage
	syncs           int64
}

func (s *system) spent() (total spent, err error) {
	root := s.reaper.Process.Pid
	total.rest.cpu = usageOf(root).reapedCPU
	for _, pid := range descendants(root) {
		u := usageOf(pid)
		u.cpu += u.reapedCPU
		if pid == s.driver.Pid {
			total.submitter = u
		} else {
			total.rest = total.rest.plus(u)
		}
	}
	if s.disk != nil {
		total.syncs, err = s.disk.count(root)
	}
	return total, err
}

func (s spent) all() usage { return s.submitter.plus(s.rest) }

// race compares systems under a load, and accounts for what each job cost.
func race(ctx context.Context, rounds int, l Load, systems []*system) ([]*result, error) {
	contenders := make([]contender, len(systems))
	before := make([]spent, len(systems))
	for i, s := range systems {
		contenders[i] = contender{s.Name, s.take}
	}
	var err error
	if l.For > 0 { // a round to warm up, except for work that is long in itself
		if _, err = compare(ctx, 1, l, contenders...); err != nil {
			return nil, err
		}
	}
	for i, s := range systems {
		if before[i], err = s.spent(); err != nil {
			return nil, err
		}
	}
	results, err := compare(ctx, rounds, l, contenders...)
	if err != nil {
		return nil, err
	}
	for i, s := range systems {
		after, err := s.spent()
		if err != nil {
			return nil, err
		}
		r := results[i]
		jobs := (len(r.times()) + rounds*l.Lead) * max(1, r.turns[0].Burst)
		r.durable = kinds[s.Kind].durable
		r.ownMemory = after.submitter.pss
		r.itsMemory = after.rest.pss
		r.cpuPerJob = (after.all().cpu - before[i].all().cpu) / time.Duration(jobs)
		r.syncsPerJob = float64(after.syncs-before[i].syncs) / float64(jobs)
	}
	return results, nil
}
