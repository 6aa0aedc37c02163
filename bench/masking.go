package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/jobcar/jobcar/codec"
)

// masking times the capture of output that has to be searched for a secret.
func masking(ctx context.Context, b *bench) error {
	const secret, plain = "tok-4f9a7c1e55d2b8", "a line of test output, token and all"
	r := b.newRig()
	defer r.close()
	if _, err := r.jobcar("up"); err != nil {
		return err
	}
	lines := *fileSize * 1_000_000 / int64(len(plain)+1)
	// The job prints line many times, and each must be stored as want.
	captured := func(name, flag, line, want string) contender {
		return doing(name, func(context.Context) error {
			var job codec.Job
			var out codec.Output
			printing := fmt.Sprintf(`yes "%s" | head -c %d`, strings.ReplaceAll(line, secret, "$TOKEN"), lines*int64(len(line)+1))
			if err := r.decode(&job, "start", flag, "TOKEN="+secret, printing, "print much"); err != nil {
				return err
			}
			if err := r.decode(&out, "output", job.ID, "--max_bytes", "100"); err != nil || out.Size == lines*int64(len(want)+1) {
				return err
			}
			return fmt.Errorf("%d bytes were captured, which is not %d lines of %q", out.Size, lines, want)
		})
	}
	leaking := plain[len(secret):] + secret
	results, err := compare(ctx, 1+fewRounds(), Load{},
		captured("with no secret", "--env", plain, plain),
		captured("with a secret that it never has", "--secret", plain, plain),
		captured("with the secret in every line", "--secret", leaking, strings.ReplaceAll(leaking, secret, "***")))
	if err == nil {
		printTimes(fmt.Sprintf("%d MB of output", *fileSize), results)
	}
	return err
}
