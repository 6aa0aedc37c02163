package worktree

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

const commitAll = "\ngit add -A; git commit -qm commit\n"

// The job sees the caller's bytes, the caller's repository is not written, and the patch
// makes the caller's files the job's.
func TestRoundTrip(t *testing.T) {
	t.Parallel()
	const odd = `printf 1 >'a b'; printf 2 >$'new\nline'; printf 3 >'-rf'; printf 4 >'é"\'; printf 5 >':(glob)*'; printf 6 >$'t\tb'` + "\n"
	cases := map[string]struct{ setUp, dir, job string }{
		"edits, staged, stashed and untracked": {
			setUp: "echo a >a; echo b >b; echo c >c" + commitAll + "echo s >>a; git stash -q; echo 1 >>a; git add a; echo 2 >>a; rm b; echo u >u",
			job:   "echo j >>a; echo j >>u; echo b >b; git add -A; git commit -qm mine; rm c",
		},
		"binary, rename, mode and link": {
			setUp: `printf '\0\1\2' >bin; seq 100 >old; echo x >run; ln -s old link; echo t >type` + commitAll,
			job:   `printf '\0\3' >>bin; mkdir d; git mv old d/new; echo 101 >>d/new; chmod +x run; ln -sf bin link; rm type; ln -s run type; : >empty`,
		},
		"files and folders swap": {setUp: "echo f >f; mkdir d; echo g >d/g" + commitAll, job: "rm -r f d; mkdir f; echo 1 >f/x; echo 2 >d"},
		"odd names":              {setUp: odd + commitAll, job: "for f in ./*; do echo more >>\"$f\"; done; mv -- -rf 'x y'"},
		"CRLF as it is":          {setUp: `printf 'a\r\nb\r\n' >dos` + commitAll, job: `printf 'c\r\nd' >>dos`},
		"CRLF by conversion": {
			setUp: `git config core.autocrlf true; git config core.safecrlf false; echo '*.bat eol=crlf' >.gitattributes; printf 'a\r\n' | tee a.txt >a.bat` + commitAll,
			job:   `test -z "$(git status --porcelain)"; printf 'b\r\n' | tee -a a.txt >>a.bat`,
		},
		"no commit":           {setUp: "echo a >a; git add a; echo b >b", job: "echo j >>a; git add -A; git commit -qm first"},
		"no commit, no files": {job: "echo a >a"},
		"detached HEAD":       {setUp: "echo a >a" + commitAll + "git checkout -q --detach", job: "echo j >>a; git commit -qam mine"},
		"split index":         {setUp: "echo a >a" + commitAll + "git update-index --split-index", job: "echo j >>a"},
		"SHA-256":             {setUp: "rm -r .git; git init -q --object-format=sha256; echo a >a" + commitAll, job: "echo j >>a; git commit -qam mine"},
		"unfinished merge": {
			setUp: "echo a >a" + commitAll + "git checkout -qb other; echo o >a" + commitAll + "git checkout -q main; echo m >a" + commitAll + "git merge -q other || true",
			job:   "echo resolved >a",
		},
		"shallow clone": {
			setUp: "echo a >a" + commitAll + "echo b >>a" + commitAll + `git clone -q --depth 1 "file://$PWD" ../clone`,
			dir:   "../clone", job: "echo j >>a; git commit -qam mine; git log >/dev/null; git fsck 2>/dev/null",
		},
		"linked worktree": {
			setUp: "echo a >a" + commitAll + "git worktree add -q -b topic/x ../linked; echo l >>../linked/a",
			dir:   "../linked", job: `test "$(git branch --show-current)" = topic/x; echo j >>a`,
		},
		"submodule": {
			setUp: "git init -q ../lib; (cd ../lib; echo l >l" + commitAll + "); git -c protocol.file.allow=always submodule -q add ../lib lib" + commitAll + "echo e >>lib/l",
			job:   "echo j >>lib/l; echo n >lib/n; git status >/dev/null",
		},
		"a repository that the job makes": {setUp: "echo a >a" + commitAll, job: "git init -q inner; echo i >inner/i"},
		"a filter, as LFS has": {
			setUp: "git config filter.big.clean 'tr a-z A-Z'; git config filter.big.smudge 'tr A-Z a-z'; echo '*.big filter=big' >.gitattributes; echo content >a.big" + commitAll,
			job:   "echo more >>a.big",
		},
		"edits that keep size and time": {
			setUp: "mkdir x y; echo a | tee a >x/f; echo b | tee b >y/f; seq 50000 >z" + commitAll,
			job:   "touch -r a ../time; echo j >a; touch -r ../time a; mv x t; mv y x; mv t y",
		},
		"the job removes .git": {setUp: "echo a >a" + commitAll, job: "rm -rf .git; echo j >>a"},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			repo := newRepo(t, c.setUp)
			dir := filepath.Join(repo, c.dir)
			before := contents(t, filepath.Dir(repo), true)
			job := newRig(t).start(dir)
			wantSame(t, "after the start", contents(t, filepath.Dir(repo), true), before)
			wantSame(t, "the checkout", contents(t, job.Dir, false), contents(t, dir, false))

			job.run(c.job)
			patch := job.patch()
			gitFiles := contents(t, repo+"/.git", true)
			if applied := patch.apply(t, dir); len(applied.Conflicts) > 0 {
				t.Fatalf("conflicts: %q", applied.Conflicts)
			}
			wantSame(t, "after apply", contents(t, dir, false), contents(t, job.Dir, false))
			wantSame(t, ".git after apply", contents(t, repo+"/.git", true), gitFiles)
			if again := patch.apply(t, dir); len(again.Changed)+len(again.Conflicts) > 0 {
				t.Errorf("a second apply: %+v", again)
			}
		})
	}
}

func TestCheckoutLooksLikeTheCallersToGit(t *testing.T) {
	t.Parallel()
	repo := newRepo(t, "mkdir -p sub/empty; echo a >sub/a; echo b >b"+commitAll+"echo e >>b; echo u >u")
	job := newRig(t).start(repo + "/sub/empty")
	const script = "git rev-parse --show-prefix HEAD; git branch --show-current; git status --porcelain; git diff; git config user.name"
	if got, want := job.run(script), sh(t, repo+"/sub/empty", script); got != want {
		t.Errorf("the job sees\n%s\nwant\n%s", got, want)
	}
	if patch := job.patch(); patch.summary != nil {
		t.Errorf("a job that changed nothing has the patch %+v", patch.summary)
	}
}

func TestIgnoredFilesStayUnlessTracked(t *testing.T) {
	t.Parallel()
	repo := newRepo(t, `echo '*.log' >.gitignore; echo private >.git/info/exclude; echo '*.swp' >../ignore; git config core.excludesFile "$PWD/../ignore"
		echo k >kept.log; git add -f kept.log`+commitAll+"echo 1 >a.log; echo 2 >private; echo 3 >a.swp")
	job := newRig(t).start(repo)
	if got := job.run("ls"); got != "kept.log" {
		t.Errorf("the checkout has %q", got)
	}
	job.run("echo 1 | tee b.log private b.swp forced.log >>kept.log; git add -f forced.log")
	patch := job.patch()
	if got := strings.Join(patch.apply(t, repo).Changed, " "); got != "forced.log kept.log" {
		t.Errorf("the patch changes %s", got)
	}
	if want := (codec.Patch{Files: 2, Insertions: 2}); *patch.summary != want {
		t.Errorf("summary %+v, want %+v", patch.summary, want)
	}
}

func TestFilesThatGitRefusesAreNamed(t *testing.T) {
	t.Parallel()
	job := newRig(t).start(newRepo(t, "echo ignored >.gitignore"+commitAll))
	job.run(`mkdir -p a b/.Git c/deep/.git d ignored/.git; git init -q clone; ln -s a .gitmodules
		touch a/.GIT a/GIT~1 'a/.git. ' a/.github b/.Git/config c/deep/.git/HEAD d/.git ignored/.git/HEAD clone/kept`)
	want := []string{".gitmodules", "a/.GIT", "a/.git. ", "a/GIT~1", "b/.Git/config", "c/deep/.git", "clone/.git", "d/.git"}
	for _, job.Confined = range []bool{false, true} {
		changes, err := job.Diff(t.Context())
		check(t, err)
		got, err := changes.Refused(t.Context())
		changes.Close()
		check(t, err)
		if !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestNobodysGitSettingsAreUsed(t *testing.T) {
	t.Parallel()
	mark := filepath.Join(t.TempDir(), "ran")
	settings := `printf '#!/bin/sh\ntouch ` + mark + `\n' >.git/mark; chmod +x .git/mark; mkdir -p .git/hooks
		for hook in post-index-change post-checkout reference-transaction; do cp .git/mark .git/hooks/$hook; done
		for key in core.fsmonitor filter.x.clean filter.x.smudge diff.x.textconv diff.external; do git config $key "$PWD/.git/mark"; done
		git config diff.noprefix true; echo '* filter=x diff=x text working-tree-encoding=none' >>.gitattributes` + "\n"
	repo := newRepo(t, "echo a >a"+commitAll+settings+"echo e >>a")
	job := newRig(t).start(repo)
	job.run(settings + `echo '* -diff' >>.gitattributes; printf 'j\r\n' >>a`)
	patch := job.patch()
	patch.apply(t, repo)
	if text := patch.text.String(); !strings.Contains(text, "+++ b/a\n") || !strings.Contains(text, "+j\r\n") {
		t.Errorf("the patch is\n%s", text)
	}
	if _, err := os.Stat(mark); err == nil {
		t.Error("a program from a repository's settings was run")
	}
}

func TestLaterJobsSendOnlyTheDifference(t *testing.T) {
	t.Parallel()
	repo := newRepo(t, "head -c 300000 /dev/urandom >big; echo a >a; echo gone >gone"+commitAll+"head -c 300000 /dev/urandom >untracked")
	r := newRig(t)
	first := r.start(repo)
	for _, edit := range []string{"true", "echo b >a", "echo more >>big; rm gone", "git commit -qam next", "echo untracked >.gitignore", "git checkout -q HEAD~"} {
		sh(t, repo, edit)
		job := r.start(repo)
		if job.base != first.base || job.sent > 2000 {
			t.Errorf("after %q: %d bytes were sent, on base %s; the first was %s", edit, job.sent, job.base, first.base)
		}
		want := contents(t, repo, false)
		if want[".gitignore"] != "" {
			delete(want, "untracked")
		}
		wantSame(t, edit, contents(t, job.Dir, false), want)
		job.run("git fsck 2>&1")
	}
	if r.fetches != 1 {
		t.Errorf("the base was fetched %d times", r.fetches)
	}
	sh(t, repo, "head -c 1200000 /dev/urandom >bigger")
	if job := r.start(repo); job.base == first.base || r.start(repo).base != job.base {
		t.Error("a difference that outgrew its base did not become the next base")
	}
}

func TestConcurrentStartsShareABaseUntilItsLastJobGoes(t *testing.T) {
	t.Parallel()
	repo := newRepo(t, "echo a >a"+commitAll)
	bases := newBases(t)
	var starts sync.WaitGroup
	for n := range 20 {
		starts.Go(func() {
			snapshot, err := bases.Snapshot(t.Context(), source(repo))
			if err == nil {
				defer snapshot.Close()
				err = errors.Join(bases.Sweep(func(string) bool { return true }), snapshot.Base.KeepFor(string(rune('a'+n))))
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	starts.Wait()
	for _, step := range []struct {
		lastJob string
		want    int
	}{{"c", 1}, {"", 0}} {
		check(t, bases.Sweep(func(id string) bool { return id == step.lastJob }))
		if left, _ := os.ReadDir(bases.dir); len(left) != step.want {
			t.Errorf("with the job %q, %d bases are left", step.lastJob, len(left))
		}
	}
}

func TestABaseIsCachedForItsOwnerAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	job := r.start(newRepo(t, "echo a >a"))
	errFetched := errors.New("fetched")
	_, err := r.runner.Get(t.Context(), "bob", Manifest{Base: job.base, Format: "sha1"}, func(io.Writer) error { return errFetched })
	if !errors.Is(err, errFetched) {
		t.Errorf("another owner's job got the cached base: %v", err)
	}
}

func TestReuseStartsANewPatch(t *testing.T) {
	t.Parallel()
	repo := newRepo(t, "echo a >a"+commitAll)
	job := newRig(t).start(repo)
	job.run("echo 1 >>a; echo 1 >first")
	job.patch().apply(t, repo)
	_, err := job.Reuse(t.Context())
	check(t, err)
	job.run("echo 2 >>a")
	patch := job.patch()
	if want := (codec.Patch{Files: 1, Insertions: 1}); *patch.summary != want {
		t.Errorf("summary %+v, want %+v", patch.summary, want)
	}
	patch.apply(t, repo)
	wantSame(t, "after both patches", contents(t, repo, false), contents(t, job.Dir, false))
}

func TestSnapshotRefusals(t *testing.T) {
	t.Parallel()
	repo := newRepo(t, "head -c 2000 /dev/zero >a")
	small := source(repo)
	small.MaxBytes = 1000
	for want, src := range map[string]Source{
		"not in a git repository": source(t.TempDir()),
		"not in the working tree": source(repo + "/.git"),
		"max_inputs":              small,
	} {
		if _, err := newBases(t).Snapshot(t.Context(), src); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzReadManifest(f *testing.F) {
	valid := Manifest{Version: 1, Format: "sha1", Base: "B", Tree: strings.Repeat("a", 40), Branch: "refs/heads/main", Subdir: "."}
	f.Add(valid.encode())
	for _, spoil := range []func(*Manifest){
		func(m *Manifest) { m.Subdir = "../x" },
		func(m *Manifest) { m.Base = "../x" },
		func(m *Manifest) { m.Branch = "refs/../../x" },
	} {
		spoilt := valid
		spoil(&spoilt)
		f.Add(spoilt.encode())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := ReadManifest(strings.NewReader(string(data)))
		if err == nil && (!filepath.IsLocal(m.Subdir) || !filepath.IsLocal(m.Base) || !filepath.IsLocal("./"+m.Branch)) {
			t.Errorf("%+v was accepted", m)
		}
	})
}
