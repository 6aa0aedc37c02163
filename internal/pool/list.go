package pool

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

// Lister describes pools, as far as a session's credentials allow.
type Lister struct {
	Bus     *bus.Bus
	Session string
	// Own, which may be nil, counts the session's own queued jobs in a pool. It is used when
	// the session may not read the queue, and no runner answers.
	Own func(pool string) Count
}

// List is the operation pool_list.
func (l Lister) List(ctx context.Context, p codec.PoolListParams) (*codec.PoolList, error) {
	const maxConcurrent = 8
	names := []string{p.Pool}
	if p.Pool == "" {
		var err error
		if names, err = l.names(ctx); err != nil {
			return nil, err
		}
	}
	list := &codec.PoolList{Pools: make([]codec.Pool, len(names))}
	var reads errgroup.Group
	reads.SetLimit(maxConcurrent)
	if !l.Bus.Permissions.Operator() { // its reads all have one name, so they could only take turns
		reads.SetLimit(1)
	}
	for i, name := range names {
		reads.Go(func() (err error) {
			list.Pools[i], err = l.describe(ctx, name, p.Detail)
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	return list, nil
}

func (l Lister) describe(ctx context.Context, name string, detail bool) (codec.Pool, error) {
	if !l.Bus.Permissions.May(subjects.QueueCount(name)) {
		return codec.Pool{}, codec.PermissionDenied.Errorf("these credentials may not see pool %s; `jobcar fleet creds` grants that with --watch %[1]s", name)
	}
	// The queue is read first. A job leaves it only once a runner has the job, so none is missed.
	count, whole, err := l.count(ctx, name)
	if err != nil {
		return codec.Pool{}, err
	}
	pool := codec.Pool{Name: name, Queued: count.Queued, Tasks: count.Tasks, OldestMS: count.OldestMS, Partial: !whole, Agents: []string{}}
	members, err := Members(ctx, l.Bus, name)
	for _, m := range members {
		addMember(&pool, m)
	}
	slices.Sort(pool.Agents)
	pool.Agents = slices.Compact(pool.Agents)
	if detail {
		pool.Members = members
	}
	return pool, err
}

func addMember(pool *codec.Pool, m codec.PoolMember) {
	pool.Running += m.Running
	if m.Draining {
		pool.Draining++
		return
	}
	if m.Worker {
		pool.Workers++
	}
	if m.Worker || m.Slots > 0 {
		pool.Runners++
	}
	pool.Slots += m.Slots
	pool.Agents = append(pool.Agents, m.Agents...)
}

// count also reports whether the count covers every caller's jobs.
func (l Lister) count(ctx context.Context, name string) (count Count, whole bool, err error) {
	if mayCount(l.Bus, l.Session, name) {
		count, err = countQueued(ctx, l.Bus, l.Session, name)
		return count, true, err
	}
	whole, err = ask(ctx, l.Bus, subjects.QueueCount(name), &count)
	if !whole && l.Own != nil {
		count = l.Own(name)
	}
	return count, whole, err
}

// names returns the pools that the credentials name. If they allow every pool, it returns
// those that have a queued job or have had a runner.
func (l Lister) names(ctx context.Context) ([]string, error) {
	found := map[string]bool{}
	add := func(queue string) {
		name := subjects.PoolOfQueue(queue)
		if subjects.CheckName(name) == nil && l.Bus.Permissions.May(subjects.QueueCount(name)) {
			found[name] = true
		}
	}
	for _, name := range subjects.PoolsIn(l.Bus.Permissions.Allowed()) {
		add(name)
	}
	for _, stream := range streams(l.Bus) {
		if !l.Bus.Permissions.May(stream.Subjects()) {
			continue
		}
		err := l.Bus.Retry(ctx, "list the pools", func(ctx context.Context) error { return visitQueues(ctx, l.Bus, stream, add) })
		if err != nil {
			return nil, err
		}
	}
	return slices.Sorted(maps.Keys(found)), nil
}

// visitQueues visits, at least once, each queue that has a message or a consumer in the stream.
func visitQueues(ctx context.Context, b *bus.Bus, name subjects.Stream, visit func(queue string)) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	stream, err := b.JetStream().Stream(ctx, string(name))
	if errors.Is(err, jetstream.ErrStreamNotFound) { // a home's own broker makes it for the first pool
		return nil
	}
	if err != nil {
		return err
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(name.Captures()))
	if err != nil {
		return err
	}
	for subject := range info.State.Subjects {
		visit(subjects.QueueOf(subject))
	}
	consumers := stream.ListConsumers(ctx)
	for consumer := range consumers.Info() {
		if consumer.Config.Durable != "" { // the others last for one read
			visit(consumer.Name)
		}
	}
	return consumers.Err()
}
