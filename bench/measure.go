package main

import (
	"fmt"
	"slices"
	"text/tabwriter"
	"time"
)

// contender is one way of doing the work being measured.
type contender struct {
	name     string
	perRound int
	once     func() error
}

// compare times the contenders in turns, and prints each beside the first.
func compare(table *tabwriter.Writer, contenders []contender) error {
	times := make([][]float64, len(contenders))
	for round := range *rounds + 1 {
		for i, c := range contenders {
			for range c.perRound {
				began := time.Now()
				if err := c.once(); err != nil {
					return fmt.Errorf("%s: %w", c.name, err)
				}
				if round > 0 { // the first warms up
					times[i] = append(times[i], time.Since(began).Seconds()*1000)
				}
			}
		}
	}
	row(table, "\tp50 ms\tp99 ms\tp50 over the first")
	for i, c := range contenders {
		row(table, "%s\t%.2f\t%.2f\t%.2f", c.name, quantile(times[i], 0.5), quantile(times[i], 0.99), quantile(times[i], 0.5)/quantile(times[0], 0.5))
	}
	return nil
}

func quantile(values []float64, q float64) float64 {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)-1)+0.5)]
}

func row(table *tabwriter.Writer, format string, args ...any) {
	_, _ = fmt.Fprintf(table, format+"\n", args...) // Flush reports a failure
}
