package integration

import (
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

func TestEveryJobFromTheBusIsWrapped(t *testing.T) {
	w := newWorld(t)
	runner := w.as("runner")
	runner.ok("up", "--pool", "build", "--allow", "alice", "--wrap", `env "WRAPPED=$JOBCAR_JOB_ID" "OUTSIDE=$GIVEN"`)
	const probe = `test "$WRAPPED" = "$JOBCAR_JOB_ID" && echo "is-${OUTSIDE}wrapped"`
	for _, where := range []string{"--pool=build", "--on=runner"} {
		equal(t, w.resultText(w.start(probe, where, "--env", "GIVEN=seen by the wrapper")), "is-wrapped")
	}
	contains(t, w.resultText(w.start("unset WRAPPED; jobcar start '"+probe+"'", "--on=runner", "--env", "GIVEN=seen")), "is-wrapped")
	contains(t, raw(t, w.bus(), "runner.runner.start", `{"command":%q,"description":"raw"}`, probe), "is-wrapped")
	equal(t, runner.resultText(runner.start(`echo "local$WRAPPED"`)), "local")

	daemon := w.daemon(probe+"; exec sleep 600", "--on=runner", "--ready_log", "wrapped").ID
	w.ok("daemon", "restart", daemon)
	w.ok("daemon", "stop", daemon)
	w.ok("daemon", "restart", daemon)
	eventually(t, "each of its processes is wrapped", func() bool { return w.ok("logs", daemon) == strings.Repeat("is-wrapped\n", 3) })

	const text = `a 'b' "c" $(echo d) ; e` + "\n`f` \\"
	id := w.start(`printf '%s|' "$TEXT"`, "--on=runner", "--args", text, "--env", "TEXT="+text)
	equal(t, w.resultText(id), text+"|"+text+"|")
	w.fails(codec.InvalidArgument, "a shell can export", "start", "true", "--on=runner", "--env", "A;B=c")

	// Its token is good for its own session alone.
	id = w.start(`JOBCAR_JOB_ID=`+daemon+` jobcar --session `+daemon+` list`, "--on=runner")
	contains(t, w.resultText(id), "can act only as its own session")
}

func TestWrapperThatDropsTheEnvironment(t *testing.T) {
	w := newWorld(t)
	runner := w.as("runner")
	for _, wrap := range []string{"nice; nice", "nice # comment", "nice |", "'nice", ">log"} {
		runner.fails(codec.InvalidArgument, "wrap", "up", "--wrap", wrap)
	}
	runner.ok("up", "--allow", "alice", "--wrap", "env -i")
	id := w.start(`echo 1 >"$JOBCAR_RESULT" && echo ran`, "--on=runner")
	equal(t, w.resultText(id), "ran")
	contains(t, w.resultText(w.start("echo ran", "--on=runner", "--env", "A=a")), "JOBCAR_ENV", "was dropped by the wrapper")

	runner.ok("up", "--wrap", `env -i "JOBCAR_ENV=$JOBCAR_ENV"`)
	equal(t, w.resultText(w.start("echo $A $TOKEN", "--on=runner", "--env", "A=a", "--secret", secretFlag)), "a ***")
}
