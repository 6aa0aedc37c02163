package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/internal/store"
	"github.com/jobcar/jobcar/sidecar/client"
)

type finding struct {
	Name   string `json:"name"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

type diagnosis struct {
	OK     bool      `json:"ok"`
	Checks []finding `json:"checks"`
}

// check is one thing to verify, and what to do if it fails.
type check struct {
	name string
	run  func(context.Context) (string, error)
	fix  string
	// essential means that the checks after it cannot work without it.
	essential bool
}

// doctor checks that jobcar works here, from the home to a real job.
type doctor struct{ deps }

func (d doctor) checks() []check {
	dir := d.target.Dir()
	return slices.Concat([]check{
		{"home", d.checkHome, "name a directory of your own with --home or JOBCAR_HOME", true},
		{"settings", d.checkSettings, "correct the setting with `jobcar up`, or its JOBCAR_ variable", true},
		{"disk", d.checkDisk, "free some space, consume or `jobcar forget` jobs, or raise the cap with `jobcar up --max_disk`", false},
	}, d.busChecks(), []check{
		{"sidecar", d.checkSidecar, "run `jobcar up`, which keeps the jobs; if it hangs, kill the pid in `jobcar status`. It logs to " + dir.Sidecar().Path("log"), true},
		{"store", d.checkStore, "see `jobcar list` for what was kept, then remove " + dir.File(store.DamagedFile), false},
		{"streams", d.checkStreams, "check the server's disk, then remove the file that is named", false},
		{"agents", d.checkAgents, "correct the setting with `jobcar up --agent`", false},
		{"job", d.checkJob, "see `jobcar list --status running` for what fills max_jobs, and the logs in " + string(dir), false},
	}, adapterChecks())
}

func (d doctor) run(ctx context.Context, _ *codec.None) error {
	const timeout = 15 * time.Second
	report := diagnosis{OK: true}
	for _, c := range d.checks() {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		detail, err := c.run(ctx)
		if ctx.Err() != nil {
			err = errors.Join(fmt.Errorf("no answer within %s", timeout), err)
		}
		cancel()
		if err == nil {
			report.Checks = append(report.Checks, finding{Name: c.name, OK: true, Detail: detail})
			continue
		}
		report.OK = false
		report.Checks = append(report.Checks, finding{Name: c.name, Detail: err.Error(), Fix: c.fix})
		if c.essential {
			break
		}
	}
	if err := show(d.out, &report, diagnosisText); err != nil || report.OK {
		return err
	}
	return exitStatus(1)
}

func diagnosisText(d *diagnosis) string {
	var b strings.Builder
	for _, f := range d.Checks {
		if f.OK {
			fmt.Fprintf(&b, "ok    %-9s %s\n", f.Name, f.Detail)
		} else {
			fmt.Fprintf(&b, "FAIL  %-9s %s\n      to fix:   %s\n", f.Name, f.Detail, f.Fix)
		}
	}
	return b.String()
}

func (d doctor) checkHome(context.Context) (string, error) {
	return string(d.target.Home) + " is private", d.target.Home.Prepare()
}

func (d doctor) checkSettings(context.Context) (string, error) {
	_, s, err := newSettings(d.target)
	shell, _ := s.FindShell()
	return "jobs run under " + shell, err
}

func (d doctor) checkDisk(ctx context.Context) (string, error) {
	s, err := d.target.Settings()
	if err != nil {
		return "", err
	}
	left, err := d.target.Home.Free()
	used := settings.Bytes(d.target.Home.Size(ctx))
	free := settings.Bytes(left)
	detail := fmt.Sprintf("the home holds %s of its %s; %s is free", used, s.MaxDisk, free)
	if err == nil && (used > s.MaxDisk || free < home.MinFreeBytes) {
		err = codec.ResourceExhausted.Errorf("%s", detail)
	}
	return detail, err
}

func (d doctor) checkSidecar(ctx context.Context) (string, error) {
	target := *d.target
	target.Managing = true
	conn, err := target.Connect(ctx)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	p := processesOf(target.Dir())
	if serving := conn.Welcome.Settings; serving != nil {
		if err := target.CheckBus(serving.Bus); err != nil {
			return "", err
		}
	}
	if conn.Welcome.Detached && conn.Welcome.Build != local.Build() {
		return "", fmt.Errorf("pid %d was started from another build of jobcar", p.sidecar.PID)
	}
	return fmt.Sprintf("pid %d serves %s, with keeper %d", p.sidecar.PID, target.Session, p.keeper.PID), nil
}

func (d doctor) checkStore(context.Context) (string, error) {
	if stat, err := os.Stat(d.target.Dir().File(store.DamagedFile)); err == nil {
		return "", fmt.Errorf("the job journal was found damaged %s; the entries around the damage were kept", ago(stat.ModTime().UnixMilli()))
	}
	return "the job store is whole", nil
}

func (d doctor) checkStreams(context.Context) (string, error) {
	var reports []string
	for _, path := range []string{filepath.Join(d.target.Home.Broker().Dir, home.StreamDamage), d.target.Dir().File(home.StreamDamage)} {
		if stat, err := os.Stat(path); err == nil {
			report, _ := os.ReadFile(path) // the file matters even if it cannot be read
			reports = append(reports, fmt.Sprintf("found damaged %s: %s (%s)", ago(stat.ModTime().UnixMilli()), report, path))
		}
	}
	if len(reports) > 0 {
		return "", errors.New(strings.Join(reports, "; "))
	}
	return "no damage has been found", nil
}

// checkJob runs a real job, takes its result, and then erases it.
func (d doctor) checkJob(ctx context.Context) (detail string, err error) {
	token := codec.RandomToken()
	began := time.Now()
	err = d.conn.withClient(ctx, access{}, func(c *client.Client) error {
		var id atomic.Value
		defer func() {
			if jobID, started := id.Load().(string); started {
				cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
				defer cancel()
				_, _ = c.Stop(cleanup, jobID) // the check has its answer either way
				_, _ = client.Call(cleanup, c, codec.OpForget, codec.JobRef{JobID: jobID})
			}
		}()
		job, err := c.Start(client.OnStarted(ctx, func(jobID string) { id.Store(jobID) }),
			codec.StartParams{Command: "echo " + token, Description: "jobcar doctor", WorkingDir: "/"})
		if err != nil {
			return err
		}
		detail = "a job's result came back through JetStream in " + durationText(time.Since(began).Milliseconds())
		if !job.Consumed || !slices.Contains(strings.Fields(job.Result.Result), token) {
			return fmt.Errorf("its result did not come back: %s", endText(&job.Job, false, job.Taken))
		}
		return nil
	})
	return detail, err
}
