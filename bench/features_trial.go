package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/jobcar/jobcar/codec"
)

// trial is one feature at one size, through one interface. It keeps its first error, and calls nothing after that.
type trial struct {
	ctx     context.Context
	front   *front
	dir     string
	random  *rand.Rand
	atLeast time.Duration

	told   strings.Builder // all that the interface has said in this repetition
	millis []float64
	err    error
}

func (t *trial) check(err error) { t.err = cmp.Or(t.err, err) }

// timed repeats use for the trial's time, and at least once. use returns what the interface must have said by its end.
func (t *trial) timed(use func() (want []string)) {
	for began := time.Now(); t.err == nil && (t.millis == nil || time.Since(began) < t.atLeast); {
		t.told.Reset()
		sent := time.Now()
		want := use()
		t.millis = append(t.millis, millis(time.Since(sent)))
		for _, text := range want {
			if !t.wasTold(text) {
				t.check(fmt.Errorf("%q is not in what came back: %.2000s", text, &t.told))
			}
		}
	}
}

func (t *trial) wasTold(text string) bool { return strings.Contains(t.told.String(), text) }

// call performs an operation through the interface.
func (t *trial) call(op string, params arguments) string {
	if t.err != nil {
		return ""
	}
	said, err := t.front.call(t.ctx, op, params)
	t.check(err)
	t.told.WriteString(said)
	return said
}

var jobIDPattern = regexp.MustCompile(`"job_id":\s*"(\w+)"`)

// start starts a job in the background, and returns its id.
func (t *trial) start(job arguments) string {
	job["description"] = "a trial"
	job["background"] = true
	said := t.call("start", job)
	id := jobIDPattern.FindStringSubmatch(said)
	if id == nil {
		t.check(fmt.Errorf("a start gave no id: %s", said))
		return ""
	}
	return id[1]
}

// run starts a job, consumes its result, and returns its id.
func (t *trial) run(job arguments) string {
	id := t.start(job)
	t.call("wait", arguments{"job_id": id})
	return id
}

// group starts a group, and consumes its results.
func (t *trial) group(jobs []arguments) {
	t.call("group", arguments{"name": newName(), "jobs": jobs})
}

// newName is for what a session may name only once, so it does not come from the seed.
func newName() string { return "n" + codec.RandomToken()[:12] }

// startAside starts a group through the Go client, whatever the trial's interface.
func (t *trial) startAside(jobs []codec.StartParams) (name string, ids []string) {
	name = newName()
	started, err := t.front.client.StartGroup(t.ctx, codec.GroupStartParams{GroupRef: codec.GroupRef{Name: name}}, jobs...)
	t.check(err)
	return name, codec.OrZero(started).JobIDs
}

// word returns random letters.
func (t *trial) word(length int) string {
	letters := make([]byte, length)
	for i := range letters {
		letters[i] = byte('a' + t.random.IntN(26))
	}
	return string(letters)
}

// token returns a word that no other input has.
func (t *trial) token() string { return t.word(16) }

// log returns n lines of words. One in ten is coloured.
func (t *trial) log(n int) string {
	var text strings.Builder
	for range n {
		line := fmt.Sprintf("%06d", t.random.IntN(1_000_000))
		for range 2 + t.random.IntN(12) {
			line += " " + t.word(1+t.random.IntN(4))
		}
		if t.random.IntN(10) == 0 {
			line = "\x1b[32m" + line + "\x1b[0m"
		}
		text.WriteString(line + "\n")
	}
	return text.String()
}

// logAround returns a log of n lines with the given one in its middle.
func (t *trial) logAround(n int, line string) string { return t.log(n/2) + line + "\n" + t.log(n/2) }

// write makes a file in the trial's folder, and returns its path quoted for a shell.
func (t *trial) write(name, content string) string {
	path := filepath.Join(t.dir, name)
	t.check(cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)))
	return shellescape.Quote(path)
}

// echo returns a command that prints a token. The command does not contain it, since replies repeat commands.
func echo(token string) string { return "echo " + token[:1] + "''" + token[1:] }
