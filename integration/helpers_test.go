package integration

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jobcar/jobcar/internal/proc"
)

// helpers are small programs for the tests' jobs to run, where a shell is not enough.
// Each is this test binary under another name, and is on a world's PATH.
var helpers = map[string]func(args []string) error{
	"detach":         detach,
	"listen":         listenAndRun,
	"show-inherited": showInherited,
	"web-server":     serveGreeting,
	"zombie-parent":  keepZombie,
}

// helper returns a helper's path, for a job that does not have the world's PATH.
func helper(name string) string { return filepath.Join(binDir, name) }

func linkHelpers() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	for name := range helpers {
		if err := os.Symlink(self, helper(name)); err != nil {
			return err
		}
	}
	return nil
}

// runAsHelper returns only if this process was not started under a helper's name.
func runAsHelper() {
	run, found := helpers[filepath.Base(os.Args[0])]
	if !found {
		return
	}
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

// detach runs its arguments as a command, in a new session.
func detach(args []string) error {
	path, err := exec.LookPath(args[0])
	if err != nil {
		return err
	}
	if _, err := syscall.Setsid(); err != nil {
		return err
	}
	return syscall.Exec(path, args, os.Environ())
}

// listenAndRun opens a port for each word of its first argument, and runs the others as a command.
// The words name variables, which give the command the ports in rising order.
func listenAndRun(args []string) error {
	names := strings.Fields(args[0])
	var ports []int
	for range names {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		defer func() { _ = listener.Close() }()
		ports = append(ports, listener.Addr().(*net.TCPAddr).Port)
	}
	slices.Sort(ports)
	cmd := exec.Command(args[1], args[2:]...)
	cmd.Stdout = os.Stdout
	cmd.Env = os.Environ()
	for i, name := range names {
		cmd.Env = append(cmd.Env, name+"="+strconv.Itoa(ports[i]))
	}
	return cmd.Run()
}

// showInherited prints this process's priority, and whether it ignores SIGHUP.
func showInherited([]string) error {
	priority, err := syscall.Getpriority(syscall.PRIO_PROCESS, 0)
	fmt.Println("priority", priority, "ignores SIGHUP", signal.Ignored(syscall.SIGHUP))
	return err
}

// serveGreeting answers HTTP requests at an address with $GREETING and its pid.
// If the port is taken, it says so and stays alive.
func serveGreeting(args []string) error {
	listener, err := net.Listen("tcp", args[0])
	if errors.Is(err, syscall.EADDRINUSE) {
		fmt.Println("EADDRINUSE")
		time.Sleep(10 * time.Minute)
	}
	if err != nil {
		return err
	}
	fmt.Println("listening")
	return http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprint(w, os.Getenv("GREETING"), " ", os.Getpid())
	}))
}

// keepZombie leaves a child that it never reaps in its process group, and moves to a new session.
// Once the child has exited, it writes its own pid to a file.
func keepZombie(args []string) error {
	child := exec.Command("/bin/sh", "-c", ":")
	if err := child.Start(); err != nil {
		return err
	}
	if _, err := syscall.Setsid(); err != nil {
		return err
	}
	zombie := proc.Identify(child.Process.Pid) // a wait for the child would reap it
	if err := proc.Until(context.Background(), func() bool { return !zombie.Alive() }); err != nil {
		return err
	}
	if err := os.WriteFile(args[0], []byte(strconv.Itoa(os.Getpid())), 0o600); err != nil {
		return err
	}
	time.Sleep(10 * time.Minute)
	return nil
}
