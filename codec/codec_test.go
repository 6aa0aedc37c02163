package codec

import (
	"testing"
)

func TestStatusFollowsFromOutcome(t *testing.T) {
	for want, outcomes := range map[Status][]Outcome{
		Completed: {{Cause: Exited, ExitCode: new(0)}},
		Cancelled: {{Cause: Stopped}, {Cause: Stopped, ExitCode: new(0)}},
		Failed:    {{Cause: Exited, ExitCode: new(1)}, {Cause: Timeout, ExitCode: new(0)}, {Cause: Signalled}, {Cause: SpawnFailed}, {Cause: Lost}},
	} {
		for _, o := range outcomes {
			if o.Status() != want {
				t.Errorf("%+v is %s, not %s", o, o.Status(), want)
			}
		}
	}
}
