package notice

import (
	"fmt"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/screen"
)

func daemonVerb(event codec.DaemonEvent) string {
	switch event {
	case codec.DaemonReady:
		return "is ready"
	case codec.DaemonNotReady:
		return "is not ready"
	case codec.DaemonRestarting:
		return "has exited, and is being restarted"
	default:
		return "has exited"
	}
}

func daemonVerdict(r codec.Result) string {
	const maxDetail = 300
	detail := screen.Head(codec.OrZero(r.Detail), maxDetail)
	var verdict string
	switch {
	case r.DaemonEvent == codec.DaemonReady && r.DaemonURL != "":
		return "Ready at " + screen.Head(r.DaemonURL, maxDetail)
	case r.DaemonEvent == codec.DaemonReady:
		return "Ready"
	case r.DaemonEvent == codec.DaemonNotReady:
		return "Still running, but not ready: " + detail
	case r.Cause == codec.Exited:
		verdict = fmt.Sprintf("Exited with code %d", codec.OrZero(r.ExitCode))
	case r.Cause == codec.Signalled:
		verdict = "Killed by signal " + codec.OrZero(r.Signal)
	case r.Cause == codec.Stopped:
		return "Stopped, as its runner was leaving"
	case r.Cause == codec.Lost:
		return "Lost: " + detail
	default:
		return "Could not be started: " + detail
	}
	if detail == "" {
		return verdict
	}
	return verdict + "; " + detail
}
