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
	"github.com/jobcar/jobcar/internal/bus"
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

// examination is one check, and what to do if it fails.
type examination struct {
	name string
	run  func(context.Context) (string, error)
	fix  string
	// vital means that the checks after it cannot work without it.
	vital bool
}

func (a *app) examinations() []examination {
	dir := a.target.Dir()
	return append([]examination{
		{"home", a.checkHome, "name a directory of your own with --home or JOBCAR_HOME", true},
		{"settings", a.checkSettings, "correct the setting with `jobcar up`, or its JOBCAR_ variable", true},
		{"disk", a.checkDisk, "free some space, consume or `jobcar forget` jobs, or raise the cap with `jobcar up --max_disk`", false},
		{"bus", a.checkBus, "correct --server, --creds and --session, or start that server with JetStream; without --server, see " + a.target.Home.Broker().Path("log"), true},
		{"sidecar", a.checkSidecar, "run `jobcar up`, which keeps the jobs; if it hangs, kill the pid in `jobcar status`. It logs to " + dir.Sidecar().Path("log"), true},
		{"store", a.checkStore, "see `jobcar list` for what was kept, then remove " + dir.File(store.DamagedFile), false},
		{"streams", a.checkStreams, "check the server's disk, then remove the file that is named", false},
		{"job", a.checkJob, "see `jobcar list --status running` for what fills max_jobs, and the logs in " + string(dir), false},
	}, adapterExaminations()...)
}

func (a *app) doctor(ctx context.Context, _ *codec.None) error {
	const patience = 15 * time.Second
	d := diagnosis{OK: true}
	for _, e := range a.examinations() {
		ctx, cancel := context.WithTimeout(ctx, patience)
		detail, err := e.run(ctx)
		if ctx.Err() != nil {
			err = fmt.Errorf("no answer within %s", patience)
		}
		cancel()
		if err == nil {
			d.Checks = append(d.Checks, finding{Name: e.name, OK: true, Detail: detail})
			continue
		}
		d.OK, d.Checks = false, append(d.Checks, finding{Name: e.name, Detail: err.Error(), Fix: e.fix})
		if e.vital {
			break
		}
	}
	if err := show(a, &d, diagnosisText); err != nil || d.OK {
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

func (a *app) checkHome(context.Context) (string, error) {
	return string(a.target.Home) + " is private", a.target.Home.Prepare()
}

func (a *app) checkSettings(context.Context) (string, error) {
	_, s, err := a.newSettings()
	shell, _ := s.FindShell()
	return "jobs run under " + shell, err
}

func (a *app) checkDisk(ctx context.Context) (string, error) {
	s, err := a.target.Settings()
	if err != nil {
		return "", err
	}
	left, err := a.target.Home.Free()
	used := settings.Bytes(a.target.Home.Size(ctx))
	free := settings.Bytes(left)
	detail := fmt.Sprintf("the home holds %s of its %s; %s is free", used, s.MaxDisk, free)
	if err == nil && (used > s.MaxDisk || free < home.MinFreeBytes) {
		err = codec.ResourceExhausted.Errorf("%s", detail)
	}
	return detail, err
}

func (a *app) checkBus(ctx context.Context) (detail string, err error) {
	err = a.withBus(ctx, func(_ context.Context, b *bus.Bus) error {
		detail = fmt.Sprintf("nats-server %s at %s has jobcar's streams", b.Conn.ConnectedServerVersion(), b.Conn.ConnectedAddr())
		return nil
	})
	return detail, err
}

func (a *app) checkSidecar(ctx context.Context) (string, error) {
	target := a.target
	target.Managing = true
	conn, err := target.Connect(ctx)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	p := processesOf(target.Dir())
	if conn.Welcome.Detached && conn.Welcome.Build != local.Build() {
		return "", fmt.Errorf("pid %d was started from another build of jobcar", p.sidecar.PID)
	}
	return fmt.Sprintf("pid %d serves %s, with keeper %d", p.sidecar.PID, target.Session, p.keeper.PID), nil
}

func (a *app) checkStore(context.Context) (string, error) {
	if stat, err := os.Stat(a.target.Dir().File(store.DamagedFile)); err == nil {
		return "", fmt.Errorf("the job journal was found damaged %s; the entries around the damage were kept", ago(stat.ModTime().UnixMilli()))
	}
	return "the job store is whole", nil
}

func (a *app) checkStreams(context.Context) (string, error) {
	var reports []string
	for _, path := range []string{filepath.Join(a.target.Home.Broker().Dir, home.StreamDamage), a.target.Dir().File(home.StreamDamage)} {
		if stat, err := os.Stat(path); err == nil {
			report, _ := os.ReadFile(path) // that it exists says enough
			reports = append(reports, fmt.Sprintf("found damaged %s: %s (%s)", ago(stat.ModTime().UnixMilli()), report, path))
		}
	}
	if len(reports) > 0 {
		return "", errors.New(strings.Join(reports, "; "))
	}
	return "no damage has been found", nil
}

// checkJob takes a real job all the way, and then erases it.
func (a *app) checkJob(ctx context.Context) (detail string, err error) {
	token := codec.RandomToken()
	began := time.Now()
	err = a.withClient(ctx, func(c *client.Client) error {
		var id atomic.Value
		defer func() {
			if jobID, started := id.Load().(string); started {
				tidy, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
				defer cancel()
				_, _ = c.Stop(tidy, jobID) // the check has its answer either way
				_, _ = client.Call(tidy, c, codec.OpForget, codec.JobRef{JobID: jobID})
			}
		}()
		job, err := c.Start(client.OnStarted(ctx, func(jobID string) { id.Store(jobID) }),
			codec.StartParams{Command: "echo " + token, Description: "jobcar doctor", WorkingDir: "/"})
		if err != nil {
			return err
		}
		detail = "a job's result came back through JetStream in " + lasted(time.Since(began).Milliseconds())
		if !job.Consumed || !slices.Contains(strings.Fields(job.Result.Result), token) {
			return fmt.Errorf("its result did not come back: %s", ending(&job.Job, false, job.Taken))
		}
		return nil
	})
	return detail, err
}
