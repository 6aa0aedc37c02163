// Package confine keeps jobcar from being a way out of a sandbox.
//
// A service runs commands with its own rights, so it must not run them for a
// process that has fewer. The service enforces that itself, with [Peer]. The other
// functions only let a sandboxed caller fail early, with an error that says what to do.
package confine

import (
	"errors"
	"os"
	"syscall"

	"github.com/jobcar/jobcar/codec"
)

// ServeVariable says, if set to 1, that the sandbox is long-lived and has its own
// home, as a container does. Services may then start inside it. This opens no way
// out, because services outside still refuse the caller.
const ServeVariable = "JOBCAR_SERVE_IN_SANDBOX"

// sandboxVariables are set by a harness for the commands that it confines.
var sandboxVariables = []string{"SANDBOX_RUNTIME", "CODEX_SANDBOX", "CODEX_SANDBOX_NETWORK_DISABLED"}

const advice = "use jobcar's tools in the harness (`jobcar install`), or run this outside the sandbox"

// Refusal is the error for a process that is more confined than the service it called.
func Refusal(what, how string) error {
	return codec.PermissionDenied.Errorf("%s is refused, as it would be a way out of a sandbox: the caller %s, unlike jobcar's services; %s. "+
		"A container or a confined service needs a --home of its own", what, how, advice)
}

// Check fails if this process is in a harness's sandbox. Services must not start
// there: they would end with the sandbox, and cannot see those that run outside it.
func Check() error {
	if os.Getenv(ServeVariable) == "1" {
		return nil
	}
	evidence := sandbox()
	if evidence == "" {
		return nil
	}
	return codec.PermissionDenied.Errorf("this command is in a sandbox (%s), from where it cannot start or manage jobcar's services; %s. "+
		"If the sandbox outlasts the jobs and has a --home of its own, set %s=1", evidence, advice, ServeVariable)
}

// Explain adds advice to a permission error from a file or socket. It returns any other error unchanged.
func Explain(err error) error {
	denied := errors.Is(err, syscall.EROFS) || errors.Is(err, os.ErrPermission)
	if !denied || !codec.Internal.Is(err) {
		return err
	}
	return codec.PermissionDenied.Errorf("%v; if this command is in a sandbox, %s; otherwise check the path's permissions, or name another --home", err, advice)
}

// markedBy returns the first of the sandbox variables that is set.
func markedBy(getenv func(string) string) string {
	for _, name := range sandboxVariables {
		if getenv(name) != "" {
			return name
		}
	}
	return ""
}
