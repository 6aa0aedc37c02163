package delivery

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/jobcar/jobcar/epoch"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/marshal"
)

// machine drives an index with random steps, beside a simple model of what its
// callers have been told.
type machine struct {
	t      *testing.T
	random *rand.Rand
	index  *index
	jobIDs *ids.Series
	ids    *ids.Series

	// What JetStream holds.
	saved       []byte
	log         []event
	stream      []stored
	seq         uint64
	deadLetters map[string]deadLetter

	// The model.
	conversation string
	jobs         map[string]*modelJob
	order        []string
	batches      map[string]*modelBatch
	present      map[string]bool
}

type stored struct {
	pending
	offer *event
}

type modelJob struct {
	epoch        uint64
	conversation string
	published    bool
	consumed     bool
	batch        string // the last that it was offered in
}

type modelBatch struct{ holder, conversation string }

func TestOffersAgainstAModel(t *testing.T) {
	consumed := 0
	for seed := range uint64(300) {
		m := &machine{
			t: t, random: rand.New(rand.NewPCG(seed, 0)), index: newIndex(newState()),
			jobIDs: ids.NewSeries(ids.JobPrefix), ids: ids.NewSeries(ids.DeliveryPrefix),
			deadLetters: map[string]deadLetter{}, jobs: map[string]*modelJob{}, batches: map[string]*modelBatch{}, present: map[string]bool{},
		}
		t.Run(strconv.Itoa(int(seed)), func(t *testing.T) {
			m.t = t
			m.advance()
			steps := []func(){
				m.start, m.start, m.start, m.publish, m.publish, m.publish, m.publish, m.inbox, m.inbox, m.wait, m.ack, m.ack,
				m.leave, m.advance, m.adopt, m.reconcile, m.compact, m.crash,
			}
			for range 300 {
				steps[m.random.IntN(len(steps))]()
			}
			consumed += m.finish()
		})
	}
	if consumed < 3000 {
		t.Errorf("only %d results were consumed in all", consumed)
	}
}

func (m *machine) record(events ...event) {
	for _, e := range events {
		m.index.apply(e)
		m.log = append(m.log, e)
		if e.Kind == eventAcked {
			for _, id := range e.Jobs {
				m.index.drop(m.index.pending[id])
			}
		}
	}
}

func (m *machine) someJob() (string, *modelJob) {
	if len(m.order) == 0 {
		m.start()
	}
	id := m.order[max(0, len(m.order)-1-m.random.IntN(12))]
	return id, m.jobs[id]
}

func (m *machine) request() request {
	holder := []string{"", "a", "b", "c"}[m.random.IntN(4)]
	m.present[holder] = holder != ""
	return request{holder: holder, via: "test", since: m.index.clock, isPresent: func(h string) bool { return m.present[h] }, wants: func(*pending) bool { return true }}
}

func (m *machine) start() {
	id := m.jobIDs.Next()
	m.order = append(m.order, id)
	m.jobs[id] = &modelJob{epoch: m.index.Generation.Number, conversation: m.conversation}
}

// publish stores a result, also one that has been stored before.
func (m *machine) publish() {
	id, job := m.someJob()
	var inline *event
	if !job.published && job.epoch == m.index.Generation.Number && m.random.IntN(3) == 0 {
		inline = &event{Kind: eventOffered, Delivery: m.ids.Next(), Epoch: job.epoch, Holder: m.request().holder, Via: "test", Jobs: []string{id}}
	}
	job.published = true
	m.store(id, job.epoch, inline)
}

func (m *machine) store(id string, epoch uint64, inline *event) {
	m.seq++
	m.stream = append(m.stream, stored{pending{id: id, subject: fmt.Sprint(m.seq), epoch: epoch, seq: m.seq, finishedAt: m.random.Int64N(99), expiresAt: math.MaxInt64}, inline})
	m.read(m.stream[len(m.stream)-1], true)
}

func (m *machine) read(s stored, unsent bool) {
	m.index.add(s.pending)
	if s.offer != nil {
		m.index.installInlineOffer(*s.offer, unsent)
	}
}

func (m *machine) inbox() {
	c := m.request()
	m.give(m.index.pickBatch(c), c)
}

func (m *machine) wait() {
	id, job := m.someJob()
	c := m.request()
	picked, _ := m.index.pickJob(id, job.epoch, c)
	m.give(picked, c)
}

// give checks what a caller is handed against the model.
func (m *machine) give(picked pick, c request) string {
	if len(picked.members) == 0 {
		return ""
	}
	marked := picked.existing != nil && !picked.existing.unsent
	deliveryID, events, err := m.index.makeOffer(picked, c, m.ids.Next)
	if err != nil {
		m.t.Fatal(err)
	}
	m.record(events...)
	got := eventAbout(eventOffered, picked.members).Jobs
	before := m.batches[deliveryID]
	if before != nil && (!marked || before.holder != c.holder && m.present[before.holder]) {
		m.t.Fatalf("%s goes out again (marked: %v) while %q has it", deliveryID, marked, before.holder)
	}
	if want := m.membersOf(deliveryID); before != nil && !slices.Equal(slices.Sorted(slices.Values(got)), want) {
		m.t.Fatalf("%s was %v and is now %v", deliveryID, want, got)
	}
	for _, id := range got {
		job := m.jobs[id]
		if job.consumed || job.conversation != m.conversation || job.batch != "" && job.batch != deliveryID {
			m.t.Fatalf("%s is offered in %q as %s, but is %+v", id, m.conversation, deliveryID, job)
		}
		job.batch = deliveryID
	}
	m.batches[deliveryID] = &modelBatch{c.holder, m.conversation}
	return deliveryID
}

func (m *machine) membersOf(deliveryID string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(m.jobs)), func(id string) bool { return m.jobs[id].batch != deliveryID })
}

func (m *machine) ack() {
	if _, job := m.someJob(); job.batch != "" {
		m.consume(job.batch)
	}
}

func (m *machine) consume(deliveryID string) {
	members := m.membersOf(deliveryID)
	events, err := m.index.ackEvents(deliveryID)
	if err != nil || len(events) > 0 == m.jobs[members[0]].consumed {
		m.t.Fatalf("ack of %s: %v, %v", deliveryID, events, err)
	}
	m.record(events...)
	for _, id := range members {
		m.jobs[id].consumed = true
	}
}

func (m *machine) leave() { delete(m.present, m.request().holder) }

func (m *machine) advance() {
	name := []string{"", "A", "B"}[m.random.IntN(3)]
	m.record(append(m.index.logInlineOffers(), event{Kind: eventAdvanced, Key: epoch.KeyOf(name)})...)
	m.conversation = name
	if name == "" {
		m.conversation = fmt.Sprint("unnamed ", m.index.Generation.Number)
	}
}

func (m *machine) adopt() {
	if id, job := m.someJob(); !job.consumed && job.conversation != m.conversation {
		m.record(append(m.index.logInlineOffers(), event{Kind: eventAdopted, Jobs: []string{id}, Epoch: m.index.Generation.Number})...)
		job.conversation = m.conversation
		job.batch = ""
	}
}

func (m *machine) reconcile() {
	plan := m.index.plan(0)
	for _, p := range plan.deadLetter {
		if _, exists := m.deadLetters[p.id]; !exists {
			m.deadLetters[p.id] = deadLetter{id: p.id, epoch: m.index.epochOf(p.id, p.epoch), expiresAt: math.MaxInt64, copies: []bus.Ref{{}}}
		}
		m.index.drop(p)
	}
	for _, l := range plan.requeue {
		m.store(l.id, m.index.Generation.Number, nil)
	}
	for _, l := range slices.Concat(plan.requeue, plan.erase) {
		delete(m.deadLetters, l.id)
	}
	m.index.deadLetters = maps.Clone(m.deadLetters)
}

func (m *machine) compact() {
	for _, s := range m.stream {
		m.index.messages[s.subject] = messageEntry{ref: bus.Ref{Subject: s.subject, Sequence: s.seq}}
	}
	obsolete, floor := m.index.takeObsolete(m.seq, 0)
	m.record(m.index.logInlineOffers()...)
	m.saved = marshal.Pack(m.index.state)
	m.log = nil
	m.stream = slices.DeleteFunc(m.stream, func(s stored) bool {
		return s.seq < floor || slices.Contains(obsolete, bus.Ref{Subject: s.subject, Sequence: s.seq})
	})
}

// crash keeps only what JetStream holds.
func (m *machine) crash() {
	s := &state{}
	if m.saved != nil {
		if err := marshal.Unpack(m.saved, s); err != nil {
			m.t.Fatal(err)
		}
	}
	s.rebuild()
	m.index = newIndex(s)
	for _, e := range m.log {
		s.apply(e)
	}
	m.index.deadLetters = maps.Clone(m.deadLetters)
	for _, each := range m.stream {
		m.read(each, false)
	}
}

// finish drains the inbox, after which no result may be missing.
func (m *machine) finish() (consumed int) {
	m.reconcile()
	for {
		clear(m.present)
		c := m.request()
		deliveryID := m.give(m.index.pickBatch(c), c)
		if deliveryID == "" {
			break
		}
		m.consume(deliveryID)
	}
	for id, job := range m.jobs {
		_, dead := m.deadLetters[id]
		if job.published && (job.consumed == dead || dead && job.conversation == m.conversation) {
			m.t.Fatalf("in %q, %s is %+v (dead: %v)", m.conversation, id, job, dead)
		}
		if job.consumed {
			consumed++
		}
	}
	return consumed
}

func TestIDSetHoldsWhatWasAdded(t *testing.T) {
	random := rand.New(rand.NewPCG(6, 6))
	series := ids.NewSeries(ids.JobPrefix)
	jobIDs := make([]string, 200)
	set := map[string]bool{}
	m := idSet{}
	for i := range jobIDs {
		jobIDs[i] = series.Next()
	}
	for len(set) < len(jobIDs) {
		added := jobIDs[random.IntN(len(jobIDs))]
		m.add(added, 0)
		set[added] = true
		for _, id := range jobIDs {
			if m.has(id) != set[id] {
				t.Fatalf("has(%s) is %v", id, m.has(id))
			}
		}
	}
	if origin, _, _ := ids.Split(jobIDs[0]); len(m[origin].Spans) != 1 {
		t.Errorf("one range is kept as %v", m[origin].Spans)
	}
}

// FuzzStoredState feeds a checkpoint and a ledger record of any shape to an index.
func FuzzStoredState(f *testing.F) {
	const job, delivery = "job_aaaaaaaaaaaa1", "dlv_aaaaaaaaaaaa1"
	s := newState()
	events := []event{{Kind: eventAdvanced, Key: "k"}, {Kind: eventOffered, Delivery: delivery, Jobs: []string{job}, Epoch: 1}, {Kind: eventForgotten, Jobs: []string{job + "0"}}}
	for _, e := range events {
		s.apply(e)
	}
	f.Add(marshal.Pack(s), marshal.Pack(record{Events: append(events, event{Kind: eventAcked, Delivery: delivery, Jobs: []string{job}})}))
	f.Fuzz(func(t *testing.T, saved, logged []byte) {
		var r record
		b := newIndex(&state{})
		if marshal.Unpack(saved, b.state) != nil || marshal.Unpack(logged, &r) != nil {
			return
		}
		b.rebuild()
		b.add(pending{id: job, epoch: 1, expiresAt: 1})
		for _, e := range r.Events {
			b.apply(e)
		}
		for _, p := range b.pickBatch(request{isPresent: func(string) bool { return false }, wants: func(*pending) bool { return true }}).members {
			if b.isConsumed(p.id) {
				t.Fatal("a consumed result is offered")
			}
		}
		b.plan(0)
	})
}
