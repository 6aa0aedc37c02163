package cli

import (
	"golang.org/x/sys/unix"

	"github.com/jobcar/jobcar/codec"
)

const (
	// timedOutStatus is the exit status of the timeout command when its time is up.
	timedOutStatus = 124
	// signalStatus, plus a signal's number, is a shell's status for a command that the signal ended.
	signalStatus = 128
)

// statusOfWait returns the exit status for `wait --exit_status`. It is 0 only if the
// job completed, or still runs and has printed the pattern.
func statusOfWait(r *codec.WaitReply) exitStatus {
	job := &r.Job
	switch {
	case r.TimedOut, codec.OrZero(job.Cause) == codec.Timeout:
		return timedOutStatus
	case !job.Status.Ended(), job.Status == codec.Completed:
		return 0
	case codec.OrZero(job.ExitCode) != 0:
		return exitStatus(*job.ExitCode)
	}
	if signal := unix.SignalNum(codec.OrZero(job.Signal)); signal != 0 {
		return signalStatus + exitStatus(signal)
	}
	return 1
}
