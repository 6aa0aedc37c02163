package main

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
)

// table prints a Markdown table, which is also aligned for a terminal.
func table(heading []string, rows [][]string) {
	fmt.Println()
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 1, ' ', 0)
	for _, row := range slices.Concat([][]string{heading, slices.Repeat([]string{"---"}, len(heading))}, rows) {
		_, _ = fmt.Fprintf(out, "| %s\t|\n", strings.Join(row, "\t| "))
	}
	_ = out.Flush()
}

// figure gives about three significant digits.
func figure(v float64) string {
	switch size := math.Abs(v); {
	case size >= 100:
		return fmt.Sprintf("%.0f", v)
	case size >= 10:
		return fmt.Sprintf("%.1f", v)
	case size >= 0.1 || size == 0:
		return fmt.Sprintf("%.2f", v)
	}
	return fmt.Sprintf("%.3f", v)
}

func withSpread(median float64, rounds []float64) string {
	return fmt.Sprintf("%s [%s, %s]", figure(median), figure(slices.Min(rounds)), figure(slices.Max(rounds)))
}

const tooFew = "too few"

// column is one figure of a result.
type column struct {
	heading string
	cell    func(*result) string
}

var (
	p50Column   = column{"p50 ms", func(r *result) string { return withSpread(r.p50(), r.medians()) }}
	rateColumn  = column{"jobs/s", func(r *result) string { return withSpread(r.rate(), r.rates()) }}
	burstColumn = column{"jobs", func(r *result) string { return fmt.Sprint(r.turns[0].Burst) }}
	countColumn = column{"timed", func(r *result) string { return fmt.Sprint(len(r.times())) }}
	cpuColumn   = column{"CPU ms a job", func(r *result) string { return figure(millis(r.cpuPerJob)) }}
	syncsColumn = column{"syncs a job", func(r *result) string { return figure(r.syncsPerJob) }}
	p99Column   = column{"p99 ms", func(r *result) string {
		if r.tooFew() {
			return tooFew
		}
		return figure(r.p99())
	}}
	memoryColumn = column{"PSS MiB, submitter + rest", func(r *result) string {
		return fmt.Sprintf("%.1f + %.1f", mebibytes(r.ownMemory), mebibytes(r.itsMemory))
	}}
)

func printResults(title string, results []*result, columns ...column) {
	columns = slices.DeleteFunc(columns, func(c column) bool {
		return !slices.ContainsFunc(results, func(r *result) bool { return c.cell(r) != tooFew })
	})
	heading := []string{title}
	rows := make([][]string, len(results))
	for _, c := range columns {
		heading = append(heading, c.heading)
	}
	for i, r := range results {
		rows[i] = []string{r.name}
		for _, c := range columns {
			rows[i] = append(rows[i], c.cell(r))
		}
	}
	table(heading, rows)
}

// printTimes shows each result beside the first.
func printTimes(title string, results []*result) {
	printResults(title, results, p50Column, p99Column, countColumn,
		column{"× the first", func(r *result) string { return figure(r.p50() / results[0].p50()) }})
}

// target is a ratio, and the limit that it should keep.
type target struct {
	name           string
	value, against float64
	limit          float64
	floor          bool // the limit is the least, not the most
	beside         bool // it is only shown beside a target
}

func (b *bench) atMost(limit float64, name string, value, against float64) {
	b.targets = append(b.targets, target{name: name, value: value, against: against, limit: limit})
}

func (b *bench) atLeast(limit float64, name string, value, against float64) {
	b.targets = append(b.targets, target{name: name, value: value, against: against, limit: limit, floor: true})
}

// beside has the ratios that judge adds shown with no verdict.
func (b *bench) beside(judge func()) {
	first := len(b.targets)
	judge()
	for i := first; i < len(b.targets); i++ {
		b.targets[i].beside = true
	}
}

func (t target) row() []string {
	ratio := t.value / t.against
	limit, met := fmt.Sprintf("≤ %g", t.limit), ratio <= t.limit
	if t.floor {
		limit, met = fmt.Sprintf("≥ %g", t.limit), ratio >= t.limit
	}
	verdict := "**missed**"
	switch {
	case math.IsNaN(ratio):
		return []string{t.name, tooFew, "", limit, "**not judged**"}
	case t.value < 0 || t.against <= 0: // an overhead, in a noisy run
		verdict = "**lost in noise**"
	case t.beside:
		limit = ""
		verdict = "for comparison"
	case met:
		verdict = "met"
	}
	return []string{t.name, figure(t.value) + " / " + figure(t.against), figure(ratio), limit, verdict}
}

func (b *bench) printTargets() {
	var rows [][]string
	for _, t := range b.targets {
		rows = append(rows, t.row())
	}
	if rows != nil {
		fmt.Println("\n## targets")
		table([]string{"target", "measured", "ratio", "limit", "verdict"}, rows)
	}
}
