package main

import (
	"fmt"
	"maps"
	"regexp"

	"github.com/jobcar/jobcar/internal/agenttest"
)

// task is something that a model has to find out by running a program.
type task struct {
	name string
	// program is the shell script ./run. It may wait for goFile, which appears once
	// the model has nothing more to do but wait.
	program string
	// facts are patterns that what the model has read must match, all of them.
	facts []string
	steps map[style][]step
}

// step is one answer of the model. In every other answer it ends its turn.
type step struct {
	after  string // a pattern that what the model has read must match first
	blocks bool   // the calls return only when the program has gone on
	// calls gets the built-in's files of output, in the order in which they were first named.
	calls func(files []string) []agenttest.ToolCall
}

const (
	goFile = "go"
	// awaitGo lets the program go on a second after that, when the agent is idle.
	awaitGo     = "until [ -e " + goFile + " ]; do sleep 0.1; done; sleep 1\n"
	jobcarTools = "mcp__jobcar__"
	failed      = `failed with exit code`
)

type arguments = map[string]any

func background(command, description string) agenttest.ToolCall {
	return agenttest.ToolCall{Name: "Bash", Args: arguments{"command": command, "description": description, "run_in_background": true}}
}

func job(command, description string) agenttest.ToolCall {
	return agenttest.ToolCall{Name: jobcarTools + "job_start", Args: arguments{"command": command, "description": description, "background": true}}
}

func first(calls ...agenttest.ToolCall) step {
	return step{calls: func([]string) []agenttest.ToolCall { return calls }}
}

// onFile calls a tool with a command about the nth file of output.
func onFile(tool, format string, n int, extra arguments) func([]string) []agenttest.ToolCall {
	return func(files []string) []agenttest.ToolCall {
		args := arguments{"command": fmt.Sprintf(format, files[n])}
		maps.Copy(args, extra)
		return []agenttest.ToolCall{{Name: tool, Args: args}}
	}
}

// search looks into a file of output once its command has failed.
func search(format string, n int) step {
	return step{after: failed, calls: onFile("Bash", format, n, nil)}
}

// monitor has the lines that match a pattern sent to the model.
func monitor(pattern string) step {
	extra := arguments{"description": "watch the log", "timeout_ms": 1800000}
	return step{calls: onFile("Monitor", "tail -n +1 -f %s | grep --line-buffered "+pattern, 0, extra)}
}

// untilGrep holds the turn until a line matches a pattern.
func untilGrep(pattern string) step {
	return step{blocks: true, calls: onFile("Bash", "until grep "+pattern+" %s; do sleep 0.2; done", 0, nil)}
}

var tasks = []task{buildTask(), testTask(), serverTask(), watcherTask(), fiveJobsTask()}

func buildTask() task {
	const description = "build the project"
	return task{
		name:    "a passing build",
		program: awaitGo + `for n in $(seq 40); do echo "compiling src/module_$n.c"; done; echo "linked out/app"`,
		facts:   []string{`completed \(exit code 0\)|has completed`},
		steps: map[style][]step{
			builtIn:    {first(background("./run", description))},
			frugal:     {first(background("./run", description))},
			withJobcar: {first(job("./run", description))},
		},
	}
}

func testTask() task {
	const description = "run the tests"
	searching := []step{first(background("./run", description)), search("grep -n -B2 FAIL %s", 0)}
	return task{
		name: "3,000 lines of tests, one failure",
		program: awaitGo + `for n in $(seq 1500); do
			echo "=== RUN   TestCase$n"
			if [ $n = 700 ]; then
				echo "    cart_test.go:42: total is 107, want 108"; echo "--- FAIL: TestCase$n (0.00s)"
			else
				echo "--- PASS: TestCase$n (0.00s)"
			fi
		done; echo FAIL; printf 'FAIL\texample.com/shop\t1.204s\n'; exit 1`,
		facts: []string{`FAIL: TestCase700`, `total is 107, want 108`},
		steps: map[style][]step{builtIn: searching, frugal: searching, withJobcar: {first(job("./run", description))}},
	}
}

func serverTask() task {
	const description = "start the dev server"
	return task{
		name: "a dev server's URL",
		program: `sleep 1; exec node -e '
			const server = require("http").createServer((_, reply) => reply.end()).listen(0, "127.0.0.1", () =>
				console.log("ready\n  Local: http://127.0.0.1:" + server.address().port + "/"));
			setTimeout(process.exit, 120000)'`,
		facts: []string{`http://(127\.0\.0\.1|localhost):\d+`},
		steps: map[style][]step{
			builtIn:    {first(background("./run", description)), monitor("http")},
			frugal:     {first(background("./run", description)), untilGrep("http")},
			withJobcar: {first(agenttest.ToolCall{Name: jobcarTools + "daemon_start", Args: arguments{"command": "./run", "description": description}})},
		},
	}
}

// In watcherTask, goFile stands for the edit.
func watcherTask() task {
	const description = "watch the types"
	watched := job("./run", description)
	watched.Args["notify_on"] = "TS[0-9]"
	return task{
		name: "a watcher goes red",
		program: `echo "Found 0 errors. Watching for file changes."` + "\n" + awaitGo +
			`echo "File change detected. Starting incremental compilation..."
			echo "src/cart.ts(12,7): error TS2322: Type 'string' is not assignable to type 'number'."
			echo "Found 1 error. Watching for file changes."; exec sleep 120`,
		facts: []string{`src/cart\.ts\(12,7\): error TS2322`},
		steps: map[style][]step{
			builtIn:    {first(background("./run", description)), monitor("'TS[0-9]'")},
			frugal:     {first(background("./run", description)), untilGrep("'TS[0-9]'")},
			withJobcar: {first(watched)},
		},
	}
}

// In fiveJobsTask the model needs to know how each job ended, and why the third failed.
func fiveJobsTask() task {
	var commands []agenttest.ToolCall
	var jobs []string
	facts := []string{`lib/third\.c:9: error: missing return`}
	for n := 1; n <= 5; n++ {
		command := fmt.Sprint("./run ", n)
		description := fmt.Sprint("check part ", n)
		commands = append(commands, background(command, description))
		jobs = append(jobs, command)
		facts = append(facts, fmt.Sprintf(`check part %d" (completed|failed)|part %[1]d (passed|failed)`, n))
	}
	group := agenttest.ToolCall{Name: jobcarTools + "job_start", Args: arguments{"jobs": jobs, "description": "check all parts", "background": true}}
	packed := background("for n in 1 2 3 4 5; do ./run $n & done; wait", "check all parts")
	return task{
		name: "five jobs at once",
		program: awaitGo + `if [ $1 = 3 ]; then echo "lib/third.c:9: error: missing return"; echo "part $1 failed"; exit 1; fi
			echo "part $1 passed"`,
		facts: facts,
		steps: map[style][]step{
			builtIn:    {first(commands...), search("cat %s", 2)},
			frugal:     {first(packed), {after: `exit code 0`, calls: onFile("Bash", "cat %s", 0, nil)}},
			withJobcar: {first(group)},
		},
	}
}

func matches(pattern, text string) bool { return regexp.MustCompile(pattern).MatchString(text) }
