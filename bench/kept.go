package main

import (
	"context"
	"fmt"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/sidecar/client"
)

// keptHome is a home with consumed jobs in it.
type keptHome struct {
	*rig
	client *client.Client
	oldest string
}

func (h *keptHome) fill(ctx context.Context, jobs int) (err error) {
	if h.client, err = h.connect(ctx); err != nil {
		return err
	}
	first, err := h.client.Start(ctx, codec.StartParams{Command: command, Description: "do nothing"})
	if err != nil {
		return err
	}
	h.oldest = first.ID
	if err := repeat(ctx, jobs-1, clientJob(h.client, nothing)); err != nil {
		return err
	}
	list, err := h.client.List(ctx, codec.ListParams{})
	if err == nil && list.Total != jobs {
		return fmt.Errorf("%d jobs of %d were kept", list.Total, jobs)
	}
	return err
}

// kept compares a home that has many jobs with one that has a single page of them.
func kept(ctx context.Context, b *bench) error {
	const page = 20
	if *keptJobs < page {
		fmt.Println("\nNot run, as filling the home takes minutes. Pass `-kept 100000`.")
		return nil
	}
	empty := &keptHome{rig: b.newRig()}
	full := &keptHome{rig: b.newRig()}
	for h, jobs := range map[*keptHome]int{empty: page, full: *keptJobs} {
		defer h.close()
		if err := h.fill(ctx, jobs); err != nil {
			return err
		}
		defer h.client.Close()
	}
	var all []*result
	// In this order, since a start adds to the empty home.
	for _, row := range []struct {
		name string
		load Load
		in   func(*keptHome) contender
	}{
		{"`get`", briefly, func(h *keptHome) contender { return doing("", h.spawn("get", h.oldest)) }},
		{"`list`", briefly, func(h *keptHome) contender { return doing("", h.spawn("list")) }},
		{"Go client's `Get`", briefly, func(h *keptHome) contender {
			return doing("", func(ctx context.Context) error { _, err := h.client.Get(ctx, h.oldest); return err })
		}},
		{"Go client's `List`", briefly, func(h *keptHome) contender {
			return doing("", func(ctx context.Context) error { _, err := h.client.List(ctx, codec.ListParams{}); return err })
		}},
		{"restart, to a first `inbox`", Load{}, func(h *keptHome) contender { return doing("", h.spawn("inbox")).after(h.down) }},
		{"`start` and `wait`", briefly, func(h *keptHome) contender { return doing("", h.cliJob) }},
		{"Go client's `Start` and `Wait`", briefly, func(h *keptHome) contender { return doing("", clientJob(h.client, nothing)) }},
	} {
		pair, err := compare(ctx, *rounds, row.load, row.in(empty), row.in(full))
		if err != nil {
			return fmt.Errorf("%s: %w", row.name, err)
		}
		pair[0].name, pair[1].name = row.name+", empty", fmt.Sprintf("%s, %d kept", row.name, *keptJobs)
		b.atMost(1.5, pair[1].name+", ms, against an empty home", pair[1].p50(), pair[0].p50())
		all = append(all, pair...)
	}
	printResults("jobs in the home", all, p50Column, p99Column, countColumn)
	return nil
}
