package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"
)

const featuresKind = "jobcar, each interface"

func features(ctx context.Context, b *bench) error { return b.timeFeatures(ctx, realDisk()) }

func featuresOnSlowDisk(ctx context.Context, b *bench) error {
	return b.timeFeatures(ctx, delayedDisk(slowSync)())
}

// timeFeatures has a driver do the timing, so that the disk holds the clients' syncs too.
func (b *bench) timeFeatures(ctx context.Context, d *disk) error {
	if err := b.installTypeScriptClient(); err != nil {
		return err
	}
	s, err := b.startSystem(ctx, Spec{Name: featuresKind, Kind: featuresKind, Flags: strings.Fields(*extraFlags)}, d)
	if err != nil {
		return err
	}
	defer s.close()
	var rows [][]string
	if err := s.call(ctx, "Table", struct{}{}, &rows); err != nil {
		return err
	}
	table(rows[0], rows[1:])
	fmt.Printf("\nA cell is the time at the usual size in plain jobs, and then the time at ten times the size over that. The seed is %d.\n", *seed)
	return nil
}

func openFeatures(ctx context.Context, spec Spec) (opened, error) {
	fronts, err := openFronts(ctx, spec)
	return opened{
		one:   func(ctx context.Context) error { return clientJob(fronts[0].client, nothing)(ctx) },
		table: func(ctx context.Context) ([][]string, error) { return featureTable(ctx, spec.Dir, fronts) },
		close: func() {
			for _, f := range fronts {
				f.rig.close()
			}
		},
	}, err
}

// featureTable returns a heading, the time of a plain job, and a row for each feature.
func featureTable(ctx context.Context, dir string, fronts []*front) ([][]string, error) {
	heading := []string{"feature", "usual size"}
	plainRow := []string{"a plain job, ms", ""}
	plain := map[*front]float64{}
	for _, through := range fronts {
		var err error
		if plain[through], err = plainJob.measure(ctx, dir, through, 0, 300*time.Millisecond); err != nil {
			return nil, err
		}
		heading = append(heading, through.name)
		plainRow = append(plainRow, figure(plain[through]))
	}
	rows := [][]string{heading, plainRow}
	for _, f := range allFeatures {
		if !regexp.MustCompile(*onlyFeatures).MatchString(f.name) {
			continue
		}
		row := []string{f.name, fmt.Sprint(f.size, " ", f.unit)}
		for _, through := range fronts {
			if slices.Contains(through.lacks, f.needs) {
				row = append(row, "")
				continue
			}
			const atLeast = 100 * time.Millisecond
			usual, usualErr := f.measure(ctx, dir, through, f.size, atLeast)
			large, largeErr := f.measure(ctx, dir, through, 10*f.size, atLeast)
			if err := cmp.Or(usualErr, largeErr); err != nil {
				return nil, err
			}
			row = append(row, figure(usual/plain[through])+" / "+figure(large/usual))
		}
		rows = append(rows, row)
	}
	return rows, nil
}

// feature is something that users do, at a size.
type feature struct {
	name string
	size int // the usual one
	unit string
	// needs is the operation, if any, without which an interface does not offer the feature.
	needs string
	// try prepares inputs of size n, and calls t.timed.
	try func(t *trial, n int)
}

// measure returns the feature's median time in ms. Every interface gets the same inputs.
func (f feature) measure(ctx context.Context, dir string, through *front, n int, atLeast time.Duration) (float64, error) {
	dir, err := os.MkdirTemp(dir, "")
	if err != nil {
		return 0, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	t := &trial{ctx: ctx, front: through, dir: dir, atLeast: atLeast, random: rand.New(rand.NewPCG(*seed, uint64(n)))}
	f.try(t, n)
	if t.err != nil {
		return 0, fmt.Errorf("%s, %d %s, through %s: %w", f.name, n, f.unit, through.name, t.err)
	}
	return quantile(t.millis, 0.5), nil
}
