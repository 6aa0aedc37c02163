package main

import (
	"context"
	"math"
	"slices"
	"testing"
	"time"
)

func TestVerdicts(t *testing.T) {
	timed := func(name string, durable bool, count int, ms float64) *result {
		return &result{name: name, durable: durable, turns: []Turn{{Millis: slices.Repeat([]float64{ms}, count), Elapsed: time.Second}}}
	}
	var b bench
	results := []*result{timed("bare", false, 900, 1), timed("jobcar", true, 300, 2), timed("detached", true, 280, 2.5),
		timed("unsynced", false, 800, 1.1), timed("quick", true, 99, 3), timed("many", true, 250, 9)}
	b.judgeLatency("", results)
	b.judgeThroughput("", results)
	for i, want := range [][]string{
		{"overhead at p50, ms, against quick", "1.00 / 2.00", "0.50", "≤ 0.5", "met"},
		{"overhead at p99, ms, against quick", "too few", "", "≤ 0.5", "**not judged**"},
		{"detached: overhead at p50, ms, against quick", "1.50 / 2.00", "0.75", "", "for comparison"},
		{"detached: overhead at p99, ms, against quick", "too few", "", "≤ 0.5", "**not judged**"},
		{"jobs/s against many", "300 / 250", "1.20", "≥ 2", "**missed**"},
		{"detached: jobs/s against many", "280 / 250", "1.12", "", "for comparison"},
	} {
		if got := b.targets[i].row(); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestRateCountsTheJobsOfEachBurst(t *testing.T) {
	r := result{turns: []Turn{{Millis: []float64{2000}, Elapsed: 2 * time.Second, Burst: 200}}}
	if got := r.rate(); got != 100 {
		t.Errorf("got %v jobs a second", got)
	}
}

func TestQuantile(t *testing.T) {
	for q, want := range map[float64]float64{0: 1, 0.5: 2.5, 0.99: 3.97, 1: 4} {
		if got := quantile([]float64{4, 1, 3, 2}, q); math.Abs(got-want) > 1e-9 {
			t.Errorf("quantile %v is %v, want %v", q, got, want)
		}
	}
}

func TestTrialFailsUnlessTheResultCameBack(t *testing.T) {
	for said, wantFailure := range map[string]bool{"the token": false, "something else": true} {
		answer := func(context.Context, string, arguments) (string, error) { return said, nil }
		tried := &trial{ctx: t.Context(), front: &front{call: answer}}
		tried.timed(func() []string {
			tried.call("wait", nil)
			return []string{"token"}
		})
		if failed := tried.err != nil; failed != wantFailure || len(tried.millis) != 1 {
			t.Errorf("after %q, the error is %v, and the times are %v", said, tried.err, tried.millis)
		}
	}
}
