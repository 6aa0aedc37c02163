package procstate

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
)

// throughWord is the first argument of this program when it is run by Through.
const throughWord = "--jobcar-exec-with-state"

// Through returns a command line that takes on as much of s as it may, and then
// becomes argv. It runs this program again, which takes a few milliseconds.
func Through(s *codec.ProcessState, argv []string) ([]string, error) {
	program, err := thisProgram()
	return slices.Concat([]string{program, throughWord, string(marshal.JSON.Encode(s))}, argv), err
}

// Package initialisation runs on the main thread. That matters, because Linux
// keeps priorities for each thread, and exec keeps those of the one that calls it.
func init() {
	if len(os.Args) < 4 || os.Args[1] != throughWord {
		return
	}
	var s codec.ProcessState
	argv := os.Args[3:]
	env := os.Environ()
	err := json.Unmarshal([]byte(os.Args[2]), &s)
	if err == nil {
		takeOn(&s)
		err = syscall.Exec(argv[0], argv, env)
	}
	fmt.Fprintf(os.Stderr, "jobcar: cannot run %s: %v\n", argv[0], err)
	const cannotExecute = 126 // as in a shell
	os.Exit(cannotExecute)
}

// takeOn ignores refusals: the nearest state is better than no job.
func takeOn(s *codec.ProcessState) {
	_ = syscall.Setpriority(syscall.PRIO_PROCESS, 0, s.Nice)
	takeOnScheduling(s)
	for resource, wanted := range s.Limits {
		limit := syscall.Rlimit{Cur: wanted.Soft, Max: wanted.Hard}
		if syscall.Setrlimit(resource, &limit) != nil && syscall.Getrlimit(resource, &limit) == nil {
			limit.Cur = min(wanted.Soft, limit.Max)
			_ = syscall.Setrlimit(resource, &limit)
		}
	}
}
