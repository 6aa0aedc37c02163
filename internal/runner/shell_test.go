package runner

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/procstate"
)

// behaviour returns what a command line prints on stdout, and how it ends.
func behaviour(argv []string, variables map[string]string) string {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = strings.Split(withVariables("PATH="+os.Getenv("PATH"), variables), "\x00")
	cmd.Stdin = strings.NewReader("from stdin\n")
	output, err := cmd.Output()
	return fmt.Sprintf("%q, %v", output, err)
}

func TestCommandBehavesAsWithDashC(t *testing.T) {
	commands := []string{
		`echo "$0" $# $?`, `cat`, `exit 7`, "echo a\nexit 7", `no-such-program`, `echo )`, `echo "a`, `echo a &&`, `echo a \`, `echo a # b`,
		`exec echo a; echo b`, "set -e\nfalse\necho b", `set -e; false; echo b`, "trap 'echo trapped' ERR\nfalse", `trap 'echo left' EXIT; cat`,
		`sh -c 'kill -9 $$'`, "sh -c '\nkill -9 $$'\n", `cd / && sh -c 'kill -9 $$'`, `for i in 1 2; do echo $i; done `,
		"echo \"$(cat <<'END'\nit's\nhere's\nEND\n)\"", "cat <<END\na\nEND", `f() { return 3; }; f`, `env | grep -ci jobcar`,
		`umask; ulimit -Sn; ulimit -Ss; ulimit -Sc`, `! true`, `echo "$(case a in a) echo "b";; esac)"`, "echo a\\\nb",
	}
	for _, name := range []string{"bash", "sh"} {
		shell, err := exec.LookPath(name)
		if err != nil {
			t.Fatal(err)
		}
		for _, command := range commands {
			rec := &job.Record{Spec: job.Spec{Shell: shell, Command: command}}
			run := newShellRun(rec)
			variables := map[string]string{}
			run.addVariables(variables, procstate.Own())
			if got, want := behaviour(run.argv, variables), behaviour(rec.Argv(), nil); got != want {
				t.Errorf("%s, %q: got %s, want %s", name, command, got, want)
			}
		}
	}
}
