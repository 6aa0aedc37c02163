package integration

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/mask"
)

// This file has the jobs of a chaos run: what each is, and how it is asked for.

// jobKind is what does a job's work.
type jobKind string

const (
	shellJob  jobKind = "shell"
	agentJob  jobKind = "coding agent"
	workerJob jobKind = "worker"
)

const (
	chaosPool = "pool"
	// retryExit is the exit code of an attempt that asks for another.
	retryExit = 9
	// untilCancelled is the sleep of a job that its group must cancel.
	untilCancelled = 80 * time.Second
)

// acceptedJob is a host's note of a start, or a message, that was answered.
type acceptedJob struct {
	id, token, owner, conversation string
	from                           string // set for a message
	askedAt                        time.Time

	kind               jobKind
	on, pool, priority string
	gate               string // a file that it waits for
	sleep              time.Duration
	exitCode           int
	watched            bool // its output matches its watch
	maxAttempts        int
	failures           int    // how many attempts fail before the one that gives exitCode
	after              string // a token
	group              string
	inputBytes         int // of a file that it is given, and returns with a line added
	secret, worktree   bool
}

// acceptedGroup is a host's note of a group's start.
type acceptedGroup struct {
	name   string
	until  codec.Until
	jobIDs []string
}

// plainJob returns the job of that number, to run where its owner is or else on the shared runner.
func plainJob(a *agent, n int) acceptedJob {
	job := acceptedJob{token: "t" + strconv.Itoa(n), owner: a.session, kind: shellJob, exitCode: n % 3, maxAttempts: 1}
	if a.moves || n%7 == 0 {
		job.on = sharedRunner
	}
	return job
}

// randomJob chooses each feature by itself, so that a long run has every combination.
func randomJob(a *agent, n int) acceptedJob {
	random := rand.New(rand.NewPCG(*chaosSeed, uint64(n)))
	oneIn := func(count int) bool { return random.IntN(count) == 0 }
	job := plainJob(a, n)
	if oneIn(10) {
		job.sleep = 200 * time.Millisecond
	}
	if oneIn(4) {
		job.priority = []string{"high", "low"}[random.IntN(2)]
	}
	if oneIn(3) {
		job.on = ""
		job.pool = chaosPool
	}
	if oneIn(100) {
		job.kind = agentJob
		job.exitCode = 0
		return job
	}
	if job.pool != "" && oneIn(3) {
		job.kind = workerJob
		job.exitCode = min(job.exitCode, 1)
	}
	if oneIn(6) || job.kind == workerJob && !oneIn(4) {
		job.maxAttempts = 3
		if oneIn(3) {
			job.failures = 1
			job.exitCode = 0
		}
	}
	if oneIn(12) {
		job.inputBytes = []int{100, 20 << 10, 70 << 10}[random.IntN(3)] // inside the messages, or stored
		if oneIn(20) {
			job.inputBytes = 1200 << 10 // in several pieces
		}
	}
	if job.kind == shellJob {
		job.watched = oneIn(5)
		job.secret = oneIn(20)
		job.worktree = oneIn(80)
	}
	return job
}

// submit asks for the job of that number. A group or a chain has the numbers that follow too.
func (c *chaos) submit(ctx context.Context, a *agent, n int) error {
	const period, groupSize, chainAt = 40, 4, 20
	switch place := n % period; {
	case place == groupSize-1:
		var members []acceptedJob
		for i := range groupSize {
			members = append(members, randomJob(a, n-i))
		}
		return c.submitGroup(ctx, a, []codec.Until{codec.UntilAll, codec.UntilFirstSuccess, codec.UntilFirstFailure}[n/period%3], members)
	case place == chainAt+1:
		first, second := randomJob(a, n-1), randomJob(a, n)
		first.sleep = 200 * time.Millisecond
		second.after = first.token
		return c.submitJobs(ctx, a, first, second)
	case place < groupSize || place == chainAt:
		return nil
	}
	return c.submitJobs(ctx, a, randomJob(a, n))
}

// submitJobs starts jobs in one conversation.
func (c *chaos) submitJobs(ctx context.Context, a *agent, jobs ...acceptedJob) error {
	a.conversationMu.RLock()
	defer a.conversationMu.RUnlock()
	for _, job := range jobs {
		p := c.params(job)
		p.RequestID = job.token
		err := a.retryUntilAnswered(ctx, a, []acceptedJob{job}, func(ctx context.Context) ([]string, error) {
			started, err := a.client.Start(ctx, p)
			return []string{codec.OrZero(started).ID}, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *chaos) submitGroup(ctx context.Context, a *agent, until codec.Until, members []acceptedJob) error {
	group := acceptedGroup{name: "g" + members[0].token, until: until}
	members[1].sleep = 200 * time.Millisecond
	members[3].after = members[0].token
	if until == codec.UntilFirstFailure {
		// The first is sure to fail, and waits behind nothing in a pool.
		members[0] = acceptedJob{token: members[0].token, owner: a.session, kind: shellJob, on: sharedRunner, exitCode: 1, maxAttempts: 1}
		members[1].sleep = untilCancelled
	}
	var lines []codec.StartParams
	for i := range members {
		members[i].group = group.name
		members[i].watched = false // an event may keep its result out of the group's batch
		lines = append(lines, c.params(members[i]))
	}
	p := codec.GroupStartParams{GroupRef: codec.GroupRef{Name: group.name}, Until: until, StartParams: codec.StartParams{RequestID: group.name}}
	a.conversationMu.RLock()
	defer a.conversationMu.RUnlock()
	err := a.retryUntilAnswered(ctx, a, members, func(ctx context.Context) ([]string, error) {
		started, err := a.client.StartGroup(ctx, p, lines...)
		group.jobIDs = codec.OrZero(started).JobIDs
		return group.jobIDs, err
	})
	a.mu.Lock()
	defer a.mu.Unlock()
	a.groups = append(a.groups, group)
	return err
}

func (c *chaos) params(job acceptedJob) codec.StartParams {
	p := codec.StartParams{Description: job.token, AgentID: job.token, Background: true, On: job.on, Pool: job.pool, Priority: job.priority}
	if job.maxAttempts > 1 {
		p.MaxAttempts = job.maxAttempts
	}
	if job.failures > 0 {
		p.RetryOn = codec.RetryFailed
	}
	if job.after != "" {
		p.After = []string{job.after}
	}
	if job.watched {
		p.NotifyOn = `^t[\d.]+$`
		p.NotifyQuietMS = 50 // so that those which sleep have an event while they run
	}
	if job.inputBytes > 0 {
		p.Files = []codec.InputFile{{Name: "in", Data: job.input()}}
	}
	if job.secret {
		p.Secret = map[string]string{"KEY": job.secretValue()}
	}
	if job.worktree {
		p.Worktree = true
		p.WorkingDir = c.repository
	}
	switch job.kind {
	case shellJob:
		p.Command = c.script(job)
	case agentJob:
		p.Agent = "scripted"
		p.Permit = "all"
		p.Prompt = "run " + c.script(job) + "\nsay " + job.label(1)
	case workerJob:
		p.Input = codec.RawJSON(marshal.JSON.Encode(chaosTask{Token: job.token, Sleep: job.sleep, Failures: job.failures, Fails: job.exitCode != 0}))
	}
	return p
}

// script returns a command that notes its beginning and its end in the file "ran".
func (c *chaos) script(job acceptedJob) string {
	script := fmt.Sprintf(`n=${JOBCAR_ATTEMPT:-1}; label=%s.$n; echo begin:$label >>'%s'; `, job.token, c.path("ran"))
	if job.gate != "" {
		script += "until [ -e '" + job.gate + "' ]; do sleep 0.05; done; "
	}
	if job.sleep > 0 {
		script += fmt.Sprintf("sleep %g; ", job.sleep.Seconds())
	}
	if job.inputBytes > 0 { // the input is JSON, and an earlier attempt must have left nothing
		script += `{ cat "$JOBCAR_INPUTS/in"; echo $label; } >>"$JOBCAR_ARTIFACTS/out"; cat "$JOBCAR_INPUTS/in" >>"$JOBCAR_RESULT"; `
	}
	if job.secret {
		script += `echo "$KEY"; echo "$KEY" >>"$JOBCAR_ARTIFACTS/key"; `
	}
	if job.worktree {
		script += "echo $label >>notes; "
	}
	return script + fmt.Sprintf("printf $label; echo end:$label >>'%s'; [ $n -gt %d ] || exit %d; exit %d", c.path("ran"), job.failures, retryExit, job.exitCode)
}

// label names one attempt.
func (job acceptedJob) label(attempt int) string { return job.token + "." + strconv.Itoa(attempt) }

func (job acceptedJob) secretValue() string { return "the-secret-of-" + job.token }

// input is a JSON string in which no two pieces are alike.
func (job acceptedJob) input() []byte {
	text := bytes.NewBufferString(`"`)
	for text.Len() < job.inputBytes {
		fmt.Fprint(text, job.token, "@", text.Len(), ";")
	}
	return append(text.Bytes(), '"')
}

// output returns the text of an attempt's result.
func (job acceptedJob) output(attempt int) string {
	if job.secret {
		return mask.Marker + "\n" + job.label(attempt)
	}
	return job.label(attempt)
}

// exitCodeOf returns the exit code of an attempt.
func (job acceptedJob) exitCodeOf(attempt int) int {
	switch {
	case attempt > job.failures:
		return job.exitCode
	case job.kind == workerJob:
		return 1
	}
	return retryExit
}

// files returns what an attempt leaves, by name.
func (job acceptedJob) files(attempt int) map[string][]byte {
	files := map[string][]byte{}
	if job.inputBytes > 0 {
		files["out"] = slices.Concat(job.input(), []byte(job.label(attempt)+"\n"))
	}
	if job.secret {
		files["key"] = []byte(job.secretValue() + "\n")
	}
	return files
}

// runners returns the sessions that may run it.
func (job acceptedJob) runners() []string {
	if job.pool != "" {
		return []string{sharedRunner, secondRunner}
	}
	return []string{cmp.Or(job.on, job.owner)}
}

// features returns the names under which it is counted.
func (job acceptedJob) features() (names []string) {
	for name, has := range map[string]bool{
		"for a " + string(job.kind): true, "with on": job.on != "", "in the pool": job.pool != "", "with a priority": job.priority != "",
		"with max_attempts": job.maxAttempts > 1, "with after": job.after != "", "in a group": job.group != "",
		"with files": job.inputBytes > 0, "with a secret": job.secret, "with a worktree": job.worktree,
	} {
		if has {
			names = append(names, "jobs "+name)
		}
	}
	return names
}
