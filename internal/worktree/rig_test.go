package worktree

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// userEnv is the environment of a user who has no git settings but a name.
func userEnv() []string {
	return []string{
		"PATH=" + os.Getenv("PATH"), "HOME=/nonexistent", "GIT_CONFIG_NOSYSTEM=1",
		"GIT_CONFIG_COUNT=4", "GIT_CONFIG_KEY_0=user.name", "GIT_CONFIG_VALUE_0=Tester", "GIT_CONFIG_KEY_1=user.email", "GIT_CONFIG_VALUE_1=tester@example.com",
		"GIT_CONFIG_KEY_2=init.defaultBranch", "GIT_CONFIG_VALUE_2=main", "GIT_CONFIG_KEY_3=core.fsync", "GIT_CONFIG_VALUE_3=none",
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func runScript(t testing.TB, dir string, env []string, script string) string {
	t.Helper()
	cmd := exec.Command("bash", "-ec", script)
	cmd.Dir = dir
	cmd.Env = env
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSuffix(string(out), "\n")
}

// sh runs a script as the user.
func sh(t testing.TB, dir, script string) string {
	t.Helper()
	return runScript(t, dir, userEnv(), script)
}

// newRepo returns a repository in which script has run.
func newRepo(t testing.TB, script string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "repo")
	check(t, os.Mkdir(dir, 0o700))
	sh(t, dir, "git init -q\n"+script)
	return dir
}

// contents describes each file under dir, and those in .git too if withGit is set.
func contents(t testing.TB, dir string, withGit bool) map[string]string {
	t.Helper()
	files := map[string]string{}
	check(t, filepath.WalkDir(dir, func(path string, found fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, dir+"/")
		switch {
		case err != nil, found.IsDir():
			return err
		case !withGit && slices.Contains(strings.Split(name, "/"), ".git"):
			return nil
		case found.Type() == fs.ModeSymlink:
			files[name], err = os.Readlink(path)
			return err
		}
		info, statErr := found.Info()
		data, readErr := os.ReadFile(path)
		if err := errors.Join(statErr, readErr); err != nil {
			return err
		}
		files[name] = fmt.Sprintf("%o %q", info.Mode()&0o100, data)
		return nil
	}))
	return files
}

func wantSame(t testing.TB, what string, got, want map[string]string) {
	t.Helper()
	names := maps.Clone(got)
	maps.Copy(names, want)
	for name := range names {
		if got[name] != want[name] {
			t.Errorf("%s: %q is %.80s, want %.80s", what, name, got[name], want[name])
		}
	}
}

// rig is an owner and a runner that share no files.
type rig struct {
	t             testing.TB
	owner, runner *Bases
	fetches       int
}

func newBases(t testing.TB) *Bases { return OpenBases(home.Session(t.TempDir())) }

func newRig(t testing.TB) *rig {
	return &rig{t: t, owner: newBases(t), runner: newBases(t)}
}

type testJob struct {
	t testing.TB
	Checkout
	startDir string
	base     string
	sent     int // the size of its difference
}

func source(dir string) Source {
	return Source{Owner: "alice", Dir: dir, Env: userEnv(), MaxBytes: 1 << 30}
}

// start gives the runner a checkout of the tree that dir is in.
func (r *rig) start(dir string) *testJob {
	t := r.t
	t.Helper()
	snapshot, err := r.owner.Snapshot(t.Context(), source(dir))
	check(t, err)
	defer snapshot.Close()
	reader, _ := snapshot.Difference()
	difference, err := io.ReadAll(reader)
	check(t, err)
	pack := bytes.NewReader(difference)
	manifest, err := ReadManifest(pack)
	check(t, err)
	base, err := r.runner.Get(t.Context(), "alice", manifest, func(w io.Writer) error {
		r.fetches++
		data, err := os.ReadFile(snapshot.Base.Pack())
		check(t, err)
		_, err = w.Write(data)
		return err
	})
	check(t, err)
	defer base.Release()
	root := t.TempDir()
	j := &testJob{t: t, Checkout: Checkout{Dir: root + "/work", State: root + "/state"}, base: base.ID, sent: len(difference)}
	j.startDir, err = j.Create(t.Context(), base, manifest, pack)
	check(t, err)
	return j
}

// run runs a script as a job on a machine that has no git settings at all.
func (j *testJob) run(script string) string {
	j.t.Helper()
	return runScript(j.t, j.startDir, userEnv()[:3], script)
}

type testPatch struct {
	summary         *codec.Patch
	text, originals bytes.Buffer
}

func (j *testJob) patch() *testPatch {
	t := j.t
	t.Helper()
	changes, err := j.Diff(t.Context())
	check(t, err)
	defer changes.Close()
	p := &testPatch{}
	p.summary, err = changes.Summary(t.Context())
	check(t, err)
	check(t, changes.WritePatch(t.Context(), &p.text))
	check(t, changes.WriteOriginals(t.Context(), &p.originals))
	return p
}

func (p *testPatch) tryApply(t testing.TB, dir string) (*Applied, error) {
	return Apply(t.Context(), dir, bytes.NewReader(p.text.Bytes()), bytes.NewReader(p.originals.Bytes()))
}

func (p *testPatch) apply(t testing.TB, dir string) *Applied {
	t.Helper()
	applied, err := p.tryApply(t, dir)
	check(t, err)
	return applied
}
