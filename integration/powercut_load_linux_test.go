//go:build powercut

package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/store"
	"github.com/jobcar/jobcar/sidecar/client"
)

// The two sessions of the load. The first one's results go to this process, and
// the second one's to a transcript on the disk.
const (
	heard       = "alice"
	transcribed = "bob"
)

// powerAttempts is the max_attempts of the jobs that have one.
const powerAttempts = 3

// powerLoad is two hosts at work on a machine. What they have been told is kept
// in this process, where no cut reaches it.
type powerLoad struct {
	*machine
	clients map[string]*client.Client
	lost    func() bool // reports whether the power has failed

	brokerStopped atomic.Bool // in this boot

	mu      sync.Mutex
	verdict verdict
	faulty  bool
	boot    int
	tasks   []*powerTask
	arrived map[string]*arrival // by job id
}

// powerTask is a job or a message that a host has asked for.
type powerTask struct {
	number            int
	owner, id         string // the id is empty until the host is answered
	askedIn           int    // the boot
	erasing, isErased bool
	partnerID         string // of the other job of its group
	isStopped         bool   // the host was told that it had been cancelled
}

type arrival struct {
	result       codec.Result
	boot         int
	acknowledged bool
}

func (k *powerTask) token() string   { return "t" + strconv.Itoa(k.number) }
func (k *powerTask) isMessage() bool { return k.number%11 == 10 }
func (k *powerTask) toStop() bool    { return k.number%7 == 3 && !k.isMessage() }
func (k *powerTask) hasFiles() bool  { return k.number%3 == 0 && !k.isMessage() }
func (k *powerTask) inGroup() bool   { return k.number%13 == 4 && !k.isMessage() }

// hasRetries says that an attempt which a cut interrupts is followed by another.
func (k *powerTask) hasRetries() bool { return k.number%6 == 2 && !k.isMessage() }
func (k *powerTask) text() string {
	if k.hasFiles() {
		return strings.Repeat(k.token()+"\n", 4000)
	}
	return k.token()
}

func newPowerLoad(m *machine, v verdict) *powerLoad {
	return &powerLoad{machine: m, verdict: v, arrived: map[string]*arrival{}}
}

func (l *powerLoad) note(kind, format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.faulty = true
	l.verdict.note(kind, "%.600s", fmt.Sprintf(format, args...))
}

// worked reports whether a call succeeded. While there is power and a broker, each must.
func (l *powerLoad) worked(what string, err error) bool {
	if err != nil && l.brokerStopped.Load() {
		l.disk.cut()
	} else if err != nil && !l.lost() {
		l.note(wrong, "cannot %s in boot %d: %v", what, l.boot, err)
		l.explain() // before the cut takes the logs
		l.disk.cut()
	}
	return err == nil
}

// open starts both sidecars, and reports whether it could.
func (l *powerLoad) open(ctx context.Context) bool {
	l.clients = map[string]*client.Client{}
	for _, session := range []string{heard, transcribed} {
		up := []string{"up", "--max_jobs", "2"}
		if session == heard { // which also runs some of the other's jobs
			up = append(up, "--allow", transcribed, "--pool", "pool")
		}
		out, err := l.as(session).command(ctx, binary(), up...).CombinedOutput()
		if !l.worked("open the home: "+string(out), err) {
			return false
		}
		c, err := client.Connect(ctx, client.Options{Home: l.home, Session: session, NoStart: true})
		if !l.worked("connect", err) {
			return false
		}
		context.AfterFunc(ctx, c.Close)
		l.clients[session] = c
	}
	return true
}

// runUntilCut boots the machine, and works until its power fails at the given change.
func (l *powerLoad) runUntilCut(cutAt int) {
	l.boot++
	l.powerOn(cutAt)
	l.lost = l.disk.isOff
	ctx, cancel := context.WithCancel(l.t.Context())
	var hosts sync.WaitGroup
	var opened bool
	hosts.Go(func() {
		if opened = l.open(ctx); !opened {
			return
		}
		hosts.Go(func() {
			_ = l.as(transcribed).command(ctx, binary(), "inbox", "--follow", "--transcript", l.transcript()).Run()
		})
		hosts.Go(func() {
			for l.receive(ctx, 1000) && l.forgetOne(ctx) {
			}
		})
		if l.boot%3 == 0 { // a broker that is asked to stop rewrites its blocks
			broker, _ := home.Home(l.home).Broker().Holder()
			l.brokerStopped.Store(true)
			broker.Signal(syscall.SIGTERM)
		}
		if !l.askAgain(ctx) {
			return
		}
		for _, owner := range []string{heard, heard, transcribed} {
			hosts.Go(func() {
				for l.ask(ctx, l.newTask(owner)) {
				}
			})
		}
	})
	select {
	case <-l.disk.off:
	case <-time.After(stepTimeout):
		l.note(wrong, "the machine came to a standstill in boot %d", l.boot)
		l.disk.cut()
	}
	cancel()
	l.powerOff()
	hosts.Wait()
	l.brokerStopped.Store(false)
	l.verdict.tally["cuts"]++
	if !opened {
		l.verdict.tally["cuts while the home was opening"]++
	}
}

func (l *powerLoad) transcript() string { return l.path("disk/project/transcript") }

func (l *powerLoad) newTask(owner string) *powerTask {
	l.mu.Lock()
	defer l.mu.Unlock()
	task := &powerTask{number: len(l.tasks), owner: owner, askedIn: l.boot}
	l.tasks = append(l.tasks, task)
	return task
}

// askAgain repeats the requests that were never answered, as a host would.
func (l *powerLoad) askAgain(ctx context.Context) bool {
	for _, task := range l.tasks {
		if task.id == "" && !l.ask(ctx, task) {
			return false
		}
	}
	return true
}

func (l *powerLoad) ask(ctx context.Context, task *powerTask) bool {
	var id string
	var err error
	if task.isMessage() {
		from := map[string]string{heard: transcribed, transcribed: heard}[task.owner]
		sent, failure := l.clients[from].Send(ctx, codec.HubSendParams{To: task.owner, Message: task.token(), RequestID: task.token()})
		id = codec.OrZero(sent).ID
		err = failure
	} else {
		id, err = l.start(protocol.WithCaller(ctx, &protocol.Caller{Dir: l.dir, Env: strings.Join(l.env, "\x00")}), task)
	}
	if !l.worked("start "+task.token(), err) {
		return false
	}
	l.mu.Lock()
	task.id = id
	l.mu.Unlock()
	if task.toStop() {
		stopped, err := l.clients[task.owner].Stop(ctx, id)
		task.isStopped = err == nil && stopped.Job.Status == codec.Cancelled
		return l.worked("stop "+task.token(), err)
	}
	// Some hosts wait for the end, so that the queue stays short and results flow.
	if task.number%2 == 0 && !task.isMessage() {
		_, err = l.clients[task.owner].Logs(ctx, id, 0, true, func([]byte, int64) error { return nil })
	}
	return l.worked("follow "+task.token(), err)
}

// start starts a job by itself, or in a group with a partner that runs after it.
func (l *powerLoad) start(ctx context.Context, task *powerTask) (id string, err error) {
	p := l.params(task)
	if !task.inGroup() {
		started, err := l.clients[task.owner].Start(ctx, p)
		return codec.OrZero(started).ID, err
	}
	group := codec.GroupStartParams{GroupRef: codec.GroupRef{Name: task.token()}, StartParams: codec.StartParams{RequestID: p.RequestID}}
	p.RequestID = ""
	p.AgentID = task.token()
	partner := codec.StartParams{Command: fmt.Sprintf("echo %s.partner >>'%s'", task.token(), l.path("ran")), After: []string{task.token()}}
	started, err := l.clients[task.owner].StartGroup(ctx, group, p, partner)
	if err != nil {
		return "", err
	}
	task.partnerID = started.JobIDs[1]
	return started.JobIDs[0], nil
}

func (l *powerLoad) params(task *powerTask) codec.StartParams {
	p := codec.StartParams{Description: task.token(), RequestID: task.token(), Background: true}
	work := "printf " + task.token()
	if task.hasFiles() {
		work = fmt.Sprintf(`yes %s | head -n 4000; echo '"%[1]s"' >"$JOBCAR_RESULT"; printf GIF89a%[1]s >"$JOBCAR_ARTIFACTS/a"`, task.token())
	}
	p.Command = fmt.Sprintf("echo %s.${JOBCAR_ATTEMPT:-1} >>'%s'; %s; exit %d", task.token(), l.path("ran"), work, task.number%2)
	if task.hasRetries() {
		p.MaxAttempts = powerAttempts
	}
	if task.number%8 == 1 { // so that journals fill, and archives are compacted
		p.Command += " # " + strings.Repeat("x", 80_000)
	}
	if task.owner == transcribed && task.number%5 == 0 {
		p.On = heard
	} else if task.owner == transcribed && task.number%5 == 1 {
		p.Pool = "pool"
	}
	return p
}

// receive takes one batch, if one comes.
func (l *powerLoad) receive(ctx context.Context, waitMS int64) bool {
	var taken []*arrival
	_, err := l.clients[heard].Inbox(ctx, codec.InboxParams{WaitMS: waitMS}, client.SinkFunc(func(_ context.Context, batch *codec.Batch) error {
		for _, result := range batch.Items() {
			taken = append(taken, l.arrive(result, batch.Redelivered))
		}
		return nil
	}))
	if !l.worked("receive", err) {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, a := range taken {
		a.acknowledged = true
	}
	return true
}

func (l *powerLoad) arrive(result codec.Result, marked bool) *arrival {
	l.mu.Lock()
	defer l.mu.Unlock()
	first := l.arrived[result.JobID]
	switch {
	case first == nil:
		first = &arrival{result: result, boot: l.boot}
		l.arrived[result.JobID] = first
	case first.acknowledged || !marked:
		l.verdict.note(repeated, "%s (acknowledged: %v, marked: %v)", result.JobID, first.acknowledged, marked)
	case first.result.Cause != result.Cause || first.result.Result != result.Result:
		l.verdict.note(wrong, "%s came as %s, and again as %s", result.JobID, first.result.Cause, result.Cause)
	default:
		l.verdict.tally["results repeated with the mark, never having been acknowledged"]++
	}
	return first
}

// forgetOne erases the first of the large jobs that have been consumed, if there is one.
func (l *powerLoad) forgetOne(ctx context.Context) bool {
	var victim *powerTask
	l.mu.Lock()
	for _, task := range l.tasks {
		if a := l.arrived[task.id]; a != nil && a.acknowledged && task.number%8 == 1 && !task.isMessage() && !task.erasing {
			victim = task
			victim.erasing = true
			break
		}
	}
	l.mu.Unlock()
	if victim == nil {
		return true
	}
	_, err := client.Call(ctx, l.clients[heard], codec.OpForget, codec.JobRef{JobID: victim.id})
	victim.isErased = err == nil
	return l.worked("forget", err)
}

// finish boots once more, takes what is left, and checks everything.
func (l *powerLoad) finish() {
	l.boot++
	l.powerOn(0)
	defer l.powerOff()
	l.lost = func() bool { return false }
	ctx, cancel := context.WithCancel(l.t.Context())
	defer cancel()
	defer l.explain()
	if !l.open(ctx) || !l.askAgain(ctx) || !l.settle(ctx) {
		return
	}
	text, _ := os.ReadFile(l.transcript()) // the results would be missing
	for line := range strings.Lines(string(text)) {
		var batch codec.Batch
		if json.Unmarshal([]byte(line), &batch) != nil {
			l.note(wrong, "the transcript has the line %.80q", line)
		}
		for _, result := range batch.Items() {
			l.arrive(result, false)
		}
	}
	runs := map[string]int{}
	for _, token := range strings.Fields(readFile(l.t, l.path("ran"))) {
		runs[token]++
	}
	for _, task := range l.tasks {
		l.judge(ctx, task, runs)
		if task.inGroup() {
			l.judgePartner(task, runs[task.token()+".partner"])
		}
		delete(l.arrived, task.partnerID)
		delete(l.arrived, task.id)
	}
	for id, a := range l.arrived {
		l.note(repeated, "%s, which nobody was told of, has the result of %s", id, a.result.Label)
	}
	for _, session := range []string{heard, transcribed} {
		if _, err := os.Stat(l.as(session).sessionDir().File(store.DamagedFile)); err == nil {
			l.note(wrong, "a cut was taken for damage to the journal of %s", session)
		}
	}
}

// explain shows the logs of a home that has had a fault, unless a sync was taken out.
func (l *powerLoad) explain() {
	if l.faulty && l.disk.onSync == nil {
		l.t.Fail()
		checkLogs(l.t, l.home)
	}
}

// settle takes results until neither session has anything under way.
func (l *powerLoad) settle(ctx context.Context) bool {
	limit := stepTimeout
	if l.disk.onSync != nil { // without a sync, a job can be waited for that no runner knows of
		limit = 3 * time.Second
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := proc.Until(ctx, func() bool {
		out, err := l.as(transcribed).try("inbox", "--transcript", l.transcript())
		if !l.worked("fill the transcript: "+out, err) || !l.receive(context.WithoutCancel(ctx), 50) {
			return true
		}
		for _, c := range l.clients {
			if shown, err := client.Call(ctx, c, codec.OpSessionShow, codec.None{}); err != nil || !shown.Quiescent {
				return false
			}
		}
		return true
	})
	if err != nil && l.disk.onSync == nil {
		l.showUnfinished()
		l.worked("bring the sessions to rest", err)
	}
	return !l.disk.isOff()
}

func (l *powerLoad) showUnfinished() {
	for _, session := range []string{heard, transcribed} {
		w := l.as(session)
		l.t.Log(w.ok("session", "show"), w.ok("inbox", "--peek"))
		for _, status := range []string{"queued", "running"} {
			for _, job := range reply[codec.JobList](w, "list", "--status", status).Jobs {
				l.t.Log(job.Status, job.Pool, codec.OrZero(job.Runner), w.ok("why", job.ID))
			}
		}
	}
}

func (l *powerLoad) judge(ctx context.Context, task *powerTask, allRuns map[string]int) {
	tally := l.verdict.tally
	a := l.arrived[task.id]
	last := lastAttempt(codec.OrZero(a).result)
	runs := allRuns[fmt.Sprint(task.token(), ".", last)]
	for attempt := 1; attempt <= powerAttempts+1; attempt++ {
		if count := allRuns[fmt.Sprint(task.token(), ".", attempt)]; count > 1 || count > 0 && attempt > last && a != nil {
			l.note(ranTwice, "attempt %d of %+v", attempt, *task)
		}
	}
	if a == nil {
		l.note(missing, "%+v", *task)
		return
	}
	result := a.result
	if task.isMessage() {
		tally["messages"]++
		if result.Result != task.token() {
			l.note(wrong, "%+v came as %q", *task, result.Result)
		}
		return
	}
	tally["jobs"]++
	if last > 1 {
		tally["jobs that were run again"]++
	}
	switch {
	case task.isStopped && result.Cause != codec.Stopped:
		l.note(wrong, "%+v was stopped, and gave %s", *task, marshal.JSON.Encode(result))
	case task.toStop() && result.Cause == codec.Stopped:
		tally["jobs stopped"]++
	case result.Cause == codec.Lost && a.boot > task.askedIn && (!task.hasRetries() || last == powerAttempts):
		tally["jobs with cause lost, having been cut short"]++
	case result.Cause != codec.Exited || *result.ExitCode != task.number%2 || runs == 0 || !task.hasFiles() && result.Result != task.text():
		l.note(wrong, "%+v ran %d times, and gave %s", *task, runs, marshal.JSON.Encode(result))
	}
	job, err := l.clients[task.owner].Get(ctx, task.id)
	switch {
	case task.isErased && !codec.NotFound.Is(err):
		l.note(wrong, "%+v was forgotten, and is back", *task)
	case task.erasing:
		tally["jobs forgotten"]++
	case err != nil || job.Status != result.Status || codec.OrZero(job.Cause) != result.Cause:
		l.note(wrong, "%+v was delivered as %s, and is now %s (%v)", *task, result.Cause, codec.OrZero(codec.OrZero(job).Cause), err)
	case result.Cause == codec.Exited:
		l.judgeFiles(ctx, task)
	}
}

// judgePartner checks that the other job of a group ran once if the first completed, and else never.
func (l *powerLoad) judgePartner(task *powerTask, runs int) {
	l.verdict.tally["groups"]++
	partner := l.arrived[task.partnerID]
	if partner == nil {
		l.note(missing, "the partner of %+v", *task)
		return
	}
	cause := partner.result.Cause
	isTrue := cause == codec.Dependency && runs == 0
	if codec.OrZero(l.arrived[task.id]).result.Status == codec.Completed {
		isTrue = cause == codec.Exited && runs == 1 || cause == codec.Lost && runs <= 1 && partner.boot > task.askedIn
	}
	if !isTrue {
		l.note(wrong, "the partner of %+v ran %d times, and gave %s", *task, runs, marshal.JSON.Encode(partner.result))
	}
}

func (l *powerLoad) judgeFiles(ctx context.Context, task *powerTask) {
	files := map[string]string{"agent://" + task.id + ".md": task.text()}
	if task.hasFiles() {
		l.verdict.tally["jobs whose long text, JSON and image were read back"]++
		files["agent://"+task.id] = strconv.Quote(task.token())
		files["image://"+task.id+"/1"] = "GIF89a" + task.token()
	}
	for uri, want := range files {
		var got strings.Builder
		if err := l.clients[task.owner].Read(ctx, uri, &got); err != nil || strings.TrimSpace(got.String()) != strings.TrimSpace(want) {
			l.note(wrong, "%s of %+v has %d bytes, %.20q (%v)", uri, *task, got.Len(), got.String(), err)
		}
	}
}
