package procstate

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
)

// execFlag is this program's first argument when it is run by Through.
const execFlag = "--jobcar-exec-with-state"

// Through returns a command line that applies as much of s as is permitted, and
// then executes argv. It runs this program again, which takes a few milliseconds.
func Through(s *protocol.ProcessState, argv []string) ([]string, error) {
	program, err := ThisProgram()
	return slices.Concat([]string{program, execFlag, string(marshal.JSON.Encode(s))}, argv), err
}

// init does the work of the command line that Through returns. It must be an init
// function, because those run on the main thread. Linux keeps priorities for each
// thread, and exec keeps those of the thread that calls it.
func init() {
	if len(os.Args) < 4 || os.Args[1] != execFlag {
		return
	}
	var s protocol.ProcessState
	argv := os.Args[3:]
	env := os.Environ()
	err := json.Unmarshal([]byte(os.Args[2]), &s)
	if err == nil {
		apply(&s)
		err = syscall.Exec(argv[0], argv, env)
	}
	fmt.Fprintf(os.Stderr, "jobcar: cannot run %s: %v\n", argv[0], err)
	const cannotExecute = 126 // as in a shell
	os.Exit(cannotExecute)
}

// apply gives this process the state s. It ignores errors, because a job with
// nearly the right state is better than no job.
func apply(s *protocol.ProcessState) {
	_ = syscall.Setpriority(syscall.PRIO_PROCESS, 0, s.Nice)
	applyScheduling(s)
	for resource, wanted := range s.Limits {
		limit := syscall.Rlimit{Cur: wanted.Soft, Max: wanted.Hard}
		if syscall.Setrlimit(resource, &limit) != nil && syscall.Getrlimit(resource, &limit) == nil {
			limit.Cur = min(wanted.Soft, limit.Max)
			_ = syscall.Setrlimit(resource, &limit)
		}
	}
}
