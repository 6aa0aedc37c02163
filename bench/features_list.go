package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/sidecar/client"
)

var plainJob = feature{name: "a plain job", try: func(t *trial, _ int) {
	t.timed(func() []string {
		token := t.token()
		t.run(arguments{"command": echo(token)})
		return []string{token}
	})
}}

var allFeatures = []feature{
	{"watch", 3000, "lines", "", tryWatch},
	{"excerpt of a failure", 3000, "lines", "", tryExcerpt},
	{"log search", 3000, "lines", "output", trySearch},
	{"secret", 3000, "lines", "", trySecret},
	{"group", 10, "jobs", "", tryGroup},
	{"after", 3, "jobs in a chain", "", tryAfter},
	{"retry, less its pause", 3, "jobs", "", tryRetry},
	{"files, in and out", 10, "of 20 KB", "fetch", tryFiles},
	{"data", 500, "records", "read", tryData},
	{"worktree, again", 30, "files", "read", tryWorktree},
	{"worker", 5, "tasks", "work", tryWorker},
	{"agent", 40, "lines of prompt", "", tryAgent},
	{"ps", 10, "running jobs", "ps", tryPS},
	// These come last, since they leave tasks queued. The last also gives their pool a worker.
	{"why", 20, "queued tasks", "why", tryWhy},
	{"pool list", 20, "queued tasks", "pool_list", tryPoolList},
	{"priority", 20, "tasks ahead", "", tryPriority},
}

// The middle of a long log is not in its job's result, so only the feature can have brought a token from there.

func tryWatch(t *trial, n int) {
	matched := t.token()
	log := t.write("log", t.logAround(n, "WARN 17 "+matched))
	t.timed(func() []string {
		last := t.token()
		t.start(arguments{"command": "cat " + log + "; " + echo(last), "notify_on": `(WARN|ERROR) \d+`})
		for t.err == nil && !t.wasTold(last) {
			t.call("inbox", arguments{"wait_ms": 30_000})
		}
		return []string{matched}
	})
}

func tryExcerpt(t *trial, n int) {
	failure := t.token()
	log := t.write("log", t.logAround(n, "error: cannot find "+failure))
	t.timed(func() []string {
		t.run(arguments{"command": "cat " + log + "; exit 1"})
		return []string{failure}
	})
}

func trySearch(t *trial, n int) {
	found := t.token()
	id := t.run(arguments{"command": "cat " + t.write("log", t.logAround(n, "Took 250ms for "+found))})
	t.timed(func() []string {
		t.call("output", arguments{"job_id": id, "grep": `(?i)took \d+ms`, "around": 2})
		return []string{found}
	})
}

func trySecret(t *trial, n int) {
	secret := t.token()
	last := t.token()
	log := t.write("log", strings.ReplaceAll(t.log(n), "0 ", "0 "+secret)+secret+last)
	t.timed(func() []string {
		t.run(arguments{"command": "cat " + log, "secret": map[string]string{"TOKEN": secret}})
		if t.wasTold(secret) {
			t.check(errors.New("the secret came back"))
		}
		return []string{"***" + last}
	})
}

// echoingGroup runs n jobs that each print a token, and returns the tokens. job makes each from the command that prints.
func (t *trial) echoingGroup(n int, job func(echo string) arguments) (tokens []string) {
	var jobs []arguments
	for range n {
		token := t.token()
		tokens = append(tokens, token)
		jobs = append(jobs, job(echo(token)))
	}
	t.group(jobs)
	return tokens
}

func tryGroup(t *trial, n int) {
	t.timed(func() []string {
		return t.echoingGroup(n, func(echo string) arguments { return arguments{"command": echo} })
	})
}

func tryAfter(t *trial, n int) {
	t.timed(func() []string {
		previous := ""
		return t.echoingGroup(n, func(echo string) arguments {
			name := newName()
			job := arguments{"agent_id": name, "working_dir": t.dir, "command": echo + "; : >" + name}
			if previous != "" { // it prints only if the one before has run
				job["after"] = []string{previous}
				job["command"] = fmt.Sprintf("test -e %s && %s && : >%s", previous, echo, name)
			}
			previous = name
			return job
		})
	})
}

func tryRetry(t *trial, n int) {
	const pause = time.Second
	t.timed(func() []string {
		return t.echoingGroup(n, func(echo string) arguments {
			return arguments{"command": `test "$JOBCAR_ATTEMPT" = 2 && ` + echo, "max_attempts": 2, "retry_on": "failed"}
		})
	})
	for i := range t.millis {
		t.millis[i] -= millis(pause)
	}
}

// backlog is a pool in which tasks of low priority wait.
type backlog struct{ pool, lastID string }

// backlog returns one of n tasks. Filling it takes long on a slow disk, so it is kept for the next feature.
func (t *trial) backlog(n int) backlog {
	if _, filled := t.front.backlogs[n]; !filled {
		pool := newName()
		_, ids := t.startAside(slices.Repeat([]codec.StartParams{{Pool: pool, Input: `"low"`, Priority: "low"}}, n))
		if t.err == nil {
			t.front.backlogs[n] = backlog{pool, ids[n-1]}
		}
	}
	return t.front.backlogs[n]
}

func tryPriority(t *trial, n int) {
	pool := t.backlog(n).pool
	t.timed(func() []string {
		token := t.token()
		id := t.start(arguments{"pool": pool, "input": arguments{"word": t.token()}, "priority": "high"})
		_, err := client.Call(t.ctx, t.front.client, codec.OpWorkTake, codec.WorkTakeParams{Pool: pool, WaitMS: 30_000})
		t.check(err)
		// This is refused if the one task that was taken is another.
		_, err = client.Call(t.ctx, t.front.client, codec.OpWorkFinish, codec.WorkFinishParams{Finish: codec.Finish{JobID: id, Output: token}})
		t.check(err)
		t.call("wait", arguments{"job_id": id})
		return []string{token}
	})
}

func tryWhy(t *trial, n int) {
	b := t.backlog(n)
	t.timed(func() []string {
		t.call("why", arguments{"job_id": b.lastID})
		return []string{`"for":"workers"`, b.pool}
	})
}

func tryPoolList(t *trial, n int) {
	pool := t.backlog(n).pool
	t.timed(func() []string {
		t.call("pool_list", arguments{"pool": pool})
		return []string{fmt.Sprintf(`"name":%q,"queued":%d,`, pool, n)}
	})
}

func tryFiles(t *trial, n int) {
	var contents []string
	for i := range n {
		contents = append(contents, t.word(20_000))
		t.write(filepath.Join("in", strconv.Itoa(i)), contents[i])
	}
	var folders []string
	t.timed(func() []string {
		id := t.run(arguments{"command": `cp $(find "$JOBCAR_INPUTS" -type f) "$JOBCAR_ARTIFACTS"`, "file": []string{filepath.Join(t.dir, "in")}})
		to := filepath.Join(t.dir, id)
		folders = append(folders, to)
		t.call("fetch", arguments{"job_id": id, "to": to})
		return nil
	})
	for _, to := range folders {
		for i, want := range contents {
			if got, err := os.ReadFile(filepath.Join(to, strconv.Itoa(i))); string(got) != want {
				t.check(errors.Join(fmt.Errorf("file %d did not come back as it was", i), err))
			}
		}
	}
}

func tryData(t *trial, n int) {
	var records []arguments
	var last string
	for range n {
		last = t.token()
		records = append(records, arguments{"name": last, "score": t.random.Float64(), "tags": strings.Fields(t.word(5) + " " + t.word(9))})
	}
	data, err := json.Marshal(records)
	t.check(err)
	file := t.write("data.json", string(data))
	schema := arguments{"type": "array", "items": arguments{"required": []string{"name"}, "properties": arguments{
		"name": arguments{"type": "string", "pattern": "^[a-z]+$"}, "score": arguments{"type": "number", "maximum": 1},
	}}}
	t.timed(func() []string {
		id := t.run(arguments{"command": "cp " + file + ` "$JOBCAR_RESULT"`, "schema": schema})
		t.call("read", arguments{"uri": fmt.Sprintf("agent://%s?q=[-1].name", id)})
		return []string{last, `"status":"valid"`}
	})
}

func tryWorktree(t *trial, n int) {
	for i := range n {
		t.write(fmt.Sprintf("%d/%d.txt", i/50, i), t.log(150))
	}
	repo := repository(t.dir)
	t.check(repo.commitAll())
	t.run(arguments{"command": command, "worktree": true, "working_dir": t.dir}) // the first job also packs the repository
	t.timed(func() []string {
		edit := t.token()
		t.write("0/0.txt", edit+"\n")
		id := t.run(arguments{"command": "tr a-z A-Z <0/0.txt >>0/1.txt", "worktree": true, "working_dir": t.dir})
		t.call("read", arguments{"uri": "patch://" + id})
		return []string{"+" + strings.ToUpper(edit)}
	})
}

func tryWorker(t *trial, n int) {
	t.timed(func() (want []string) {
		pool := newName()
		var tasks []codec.StartParams
		for range n {
			token := t.token()
			want = append(want, strings.ToUpper(token))
			tasks = append(tasks, codec.StartParams{Pool: pool, Input: codec.RawJSON(fmt.Sprintf(`{"word":%q}`, token))})
		}
		name, _ := t.startAside(tasks)
		t.call("work", arguments{"pool": pool, "count": n})
		if t.err != nil {
			return nil
		}
		results, err := consumeGroup(t.ctx, t.front.client, name)
		t.check(err)
		t.told.WriteString(results)
		return want
	})
}

func tryAgent(t *trial, n int) {
	prompt := t.log(n)
	t.timed(func() []string {
		t.run(arguments{"agent": "instant", "prompt": prompt})
		return []string{agentAnswer}
	})
}

func tryPS(t *trial, n int) {
	name, ids := t.startAside(slices.Repeat([]codec.StartParams{{Command: "exec sleep 600"}}, n))
	t.timed(func() []string {
		t.call("ps", arguments{"limit": n})
		return ids
	})
	_, err := t.front.client.StopGroup(t.ctx, name)
	t.check(err)
	_, err = consumeGroup(t.ctx, t.front.client, name)
	t.check(err)
}
