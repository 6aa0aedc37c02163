package integration

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/subjects"
)

// copyInputs returns all that a job was given as its artifacts.
const copyInputs = `cp -R "$JOBCAR_INPUTS/." "$JOBCAR_ARTIFACTS"`

// writeInputs makes a folder with a script and awkward names, and a file of the given size.
// It returns the flags that give both to a job.
func (w *world) writeInputs(size int) []string {
	w.t.Helper()
	check(w.t, os.MkdirAll(w.path("tool/deep/er"), 0o700))
	check(w.t, os.Chmod(w.write("tool/run.sh", []byte("#!/bin/sh\necho ran\n")), 0o700))
	w.write("tool/deep/er/a b?é%41.txt", []byte("one\r\ntwo"))
	w.write("tool/empty", nil)
	return []string{"--file", "tool/", "--file", w.write("data.bin", noise(size))}
}

// wantCopiedInputs checks the result of copyInputs, by `read` and by `fetch`.
func (w *world) wantCopiedInputs(r codec.Result, size int) {
	w.t.Helper()
	entry := func(name string, data []byte, executable bool) codec.File {
		return codec.File{Name: name, Size: int64(len(data)), SHA256: fmt.Sprintf("%x", sha256.Sum256(data)), Executable: executable}
	}
	equal(w.t, []any{r.Status, codec.OrZero(r.Detail)}, []any{codec.Completed, ""})
	equal(w.t, r.Files, []codec.File{
		entry("data.bin", noise(size), false), entry("tool/deep/er/a b?é%41.txt", []byte("one\r\ntwo"), false),
		entry("tool/empty", nil, false), entry("tool/run.sh", []byte("#!/bin/sh\necho ran\n"), true),
	})
	equal(w.t, w.ok("read", "artifact://"+r.JobID+"/data.bin") == string(noise(size)), true)
	equal(w.t, w.ok("read", "artifact://"+r.JobID+"/tool/deep/er/a b?é%41.txt"), "one\r\ntwo")
	equal(w.t, reply[codec.Fetched](w, "fetch", r.JobID, "--to", r.JobID).Files, r.Files)
	for _, file := range r.Files {
		path := filepath.Join(w.path(r.JobID), file.Name)
		stat, err := os.Stat(path)
		check(w.t, err)
		equal(w.t, entry(file.Name, []byte(readFile(w.t, path)), stat.Mode()&0o100 != 0), file)
	}
}

// awaitNoInputs waits until the home has no upload, no input and no job's own directory.
func (w *world) awaitNoInputs() {
	w.t.Helper()
	eventually(w.t, "the inputs are removed", func() bool {
		paths, err := filepath.Glob(filepath.Join(w.home, "sessions/*/jobs/*"))
		check(w.t, err)
		return !slices.ContainsFunc(paths, func(path string) bool {
			return slices.Contains([]string{".upload", ".attached", ".inputs", ".work", ".stdin", ".artifacts"}, filepath.Ext(path))
		})
	})
}

func TestFilesGoInAndComeBack(t *testing.T) {
	w := newWorld(t)
	for _, size := range []int{100, 3 << 20} { // in the request, and in pieces
		flags := w.writeInputs(size)
		id := w.start(`"$JOBCAR_INPUTS/tool/run.sh"; test -f data.bin && `+copyInputs, flags...)
		batch := w.receives(id)
		equal(t, batch.Results[0].Result, "ran\n")
		contains(t, batch.Message.Content.Text, "Files: data.bin (", "tool/empty (0 B)", "jobcar fetch "+id)
		w.wantCopiedInputs(batch.Results[0], size)
		w.fails(codec.NotFound, `no file "../x"`, "read", "artifact://"+id+"/../x")
	}
	w.awaitNoInputs()
}

func TestBadFilesAreRefusedAtTheStart(t *testing.T) {
	w := newWorld(t, "JOBCAR_MAX_INPUTS=100KiB", "JOBCAR_MAX_FILES=3")
	check(t, os.Mkdir(w.path("other"), 0o700))
	start := func(paths ...string) []string {
		args := []string{"start", "true", "x"}
		for _, path := range paths {
			args = append(args, "--file", path)
		}
		return args
	}
	w.fails(codec.InvalidArgument, "no such file", start("missing")...)
	w.fails(codec.InvalidArgument, "both be $JOBCAR_INPUTS/a", start(w.write("a", nil), w.write("other/a", nil))...)
	w.fails(codec.InvalidArgument, "neither a regular file", start(w.gate().path)...)
	huge := w.write("huge", nil)
	check(t, os.Truncate(huge, 1<<40)) // reading it would take hours
	w.fails(codec.ResourceExhausted, "max_inputs", start(huge)...)
	w.fails(codec.ResourceExhausted, "max_files", start("a", w.write("b", nil), w.write("c", nil), w.write("d", nil))...)
	w.fails(codec.InvalidArgument, "working_dir", append(start("a"), "--working_dir", "/nowhere")...)
	equal(t, len(reply[codec.JobList](w, "list").Jobs), 0)
	equal(t, reply[codec.StartReply](w, start(w.write("exact", noise(100<<10)))...).Status, codec.Completed)
	w.awaitNoInputs()
}

func TestFetchWritesOnlyWhereItMay(t *testing.T) {
	w := newWorld(t)
	id := w.finished(`cd "$JOBCAR_ARTIFACTS"; mkdir sub; echo new >a; echo new >b; echo new >sub/c`)
	for _, dir := range []string{"out", "outside"} {
		check(t, os.Mkdir(w.path(dir), 0o700))
	}
	check(t, os.Symlink(w.write("outside/b", []byte("old")), w.path("out/b")))
	w.fails(codec.InvalidArgument, "--force", "fetch", id, "--to", "out")
	check(t, os.Symlink("../outside", w.path("out/sub")))
	w.fails(codec.InvalidArgument, "sub/c", "fetch", id, "--to", "out", "--force")
	equal(t, len(filesUnder(t, w.path("outside"))), 1)
	_, err := os.Stat(w.path("out/a"))
	equal(t, os.IsNotExist(err), true)

	check(t, os.Remove(w.path("out/sub")))
	w.ok("fetch", id, "--to", "out", "--force")
	equal(t, []string{readFile(t, w.path("out/b")), readFile(t, w.path("outside/b"))}, []string{"new\n", "old"})

	packed, err := filepath.Glob(filepath.Join(w.home, "sessions/*/jobs", id, "files"))
	check(t, err)
	check(t, os.WriteFile(packed[0], []byte("new\nbad\nnew\n"), 0o600))
	w.fails(codec.Internal, "checksum", "fetch", id, "--to", "damaged")
	equal(t, len(filesUnder(t, w.path("damaged"))), 1)
}

func TestWhatIsLeftOutOfTheFilesIsNamed(t *testing.T) {
	w := newWorld(t, "JOBCAR_MAX_ARTIFACTS=2KiB", "JOBCAR_MAX_IMAGE=10")
	secret := w.write("secret", []byte("hush"))
	id := w.finished(`cd "$JOBCAR_ARTIFACTS"; head -c 3000 /dev/zero >a-large; ln -s ` + secret + ` b-link; ln ` + secret + ` c-hard; mkfifo d-pipe
		echo kept >e; ln e f; echo GIF89a >g.gif; echo GIF89a-and-more >h.gif`)
	r := w.receives(id).Results[0]
	var names []string
	for _, file := range r.Files {
		names = append(names, file.Name)
	}
	equal(t, []any{names, len(r.Images)}, []any{[]string{"e", "f", "g.gif", "h.gif"}, 1})
	contains(t, r.Omitted, `"a-large" has 3000 bytes, over the limit (max_artifacts)`, `"b-link" is a link`, "c-hard", "d-pipe", "max_image")
	equal(t, len(decode[codec.FileIndex](t, w.ok("read", "artifact://"+id)).LeftOut), 4)
}

func TestALongListOfFilesTravelsByReference(t *testing.T) {
	w := newWorld(t)
	const count = 600
	id := w.finished(fmt.Sprintf(`cd "$JOBCAR_ARTIFACTS"; for n in $(seq 1000 %d); do echo $n >$n; done`, 999+count))
	onTheBus := decode[codec.Result](t, raw(t, w.bus(), w.session+"."+w.session+".result", `{"job_id":%q}`, id))
	equal(t, []any{len(onTheBus.Files) < count, onTheBus.FileCount, onTheBus.FilesURI}, []any{true, count, "artifact://" + id})
	equal(t, len(reply[codec.Result](w, "result", id).Files), count)
	batch := w.receives(id)
	equal(t, len(batch.Results[0].Files), count)
	contains(t, batch.Message.Content.Text, "and 595 more")
	equal(t, w.ok("read", "artifact://"+id+"/1599"), "1599\n")
	w.ok("fetch", id, "--to", "out")
	equal(t, len(filesUnder(t, w.path("out"))), count)
}

func TestAnyClientSendsAndFetchesFiles(t *testing.T) {
	w := newWorld(t).as("hub")
	c := w.client()
	conn := w.bus()
	const start = `{"command":%q,"description":"x",%s}`
	wantFailure(t, raw(t, conn, "hub.hub.start", start, "true", `"file":["`+w.write("private", nil)+`"]`), codec.InvalidArgument, "reads none")
	wantFailure(t, raw(t, conn, "hub.hub.start", start, "true", `"files":[{"name":"../a"}]`), codec.InvalidArgument, "relative path")

	upload := func(offset int, piece string) string {
		return raw(t, conn, "hub.hub.upload", `{"upload":"k","size":6,"offset":%d,"data":%q}`, offset, base64.StdEncoding.EncodeToString([]byte(piece)))
	}
	const files = `"files":[{"name":"in/a","content":"text "},{"name":"in/b","data":"AP8="},{"name":"in/c","upload":"k"}]`
	upload(0, "ab")
	wantFailure(t, upload(4, "ef"), codec.InvalidArgument, "in order")
	wantFailure(t, raw(t, conn, "hub.hub.start", start, "true", files), codec.InvalidArgument, "last piece")
	for _, offset := range []int{0, 2, 2, 4, 4} {
		equal(t, upload(offset, "abcdef"[offset:offset+2]), "{}")
	}
	started := decode[codec.StartReply](t, raw(t, conn, "hub.hub.start", start, `ls -A; cat "$JOBCAR_INPUTS"/in/* >"$JOBCAR_ARTIFACTS/all"`, files))
	equal(t, []string{started.Result.Result, filepath.Ext(started.WorkingDir)}, []string{"", ".work"})
	piece := decode[codec.Text](t, raw(t, conn, "hub.hub.read", `{"uri":"artifact://%s/all","offset":1}`, started.JobID))
	equal(t, string(piece.Data), "ext \x00\xffabcdef")

	large := noise(1 << 20)
	fromGo, err := c.Start(context.Background(), codec.StartParams{Command: copyInputs, Description: "x", Files: []codec.InputFile{{Name: "large", Data: large}}})
	check(t, err)
	var back bytes.Buffer
	check(t, c.Read(context.Background(), "artifact://"+fromGo.JobID+"/large", &back))
	equal(t, bytes.Equal(back.Bytes(), large), true)
	w.awaitNoInputs()
}

func TestInputsWaitInAPoolWithoutTheirOwner(t *testing.T) {
	const size = 2 << 20
	f := newFleet(t)
	alice := f.member("alice", "--submit", "gpu")
	runner := f.member("runner", "--serve", "gpu")
	operator := f.dial("operator")
	flags := append(alice.writeInputs(size), "--pool", "gpu", "--stdin_file", alice.write("stdin", noise(300_000)))
	g := alice.gate()
	id := alice.start(`wc -c; ls -A; mkdir -p a/b; touch a/b/c; chmod -R a-w .; `+copyInputs+"; "+g.wait(), flags...)
	alice.ok("down")
	runner.ok("up", "--pool", "gpu")
	g.open()
	r := alice.receives(id).Results[0]
	equal(t, strings.TrimSpace(r.Result), "300000")
	runner.awaitNoInputs()
	runner.ok("down")
	check(t, os.RemoveAll(runner.home))
	alice.wantCopiedInputs(r, size)
	alice.awaitNoInputs()
	alice.ok("forget", id)
	eventually(t, "the server has dropped the bytes", func() bool { return streamInfo(t, operator, subjects.BodyStream).State.Bytes < 100_000 })
}

func TestAJobWithFilesRunsOnceThroughACrash(t *testing.T) {
	const size = 1 << 20
	s := newServer(t)
	alice := s.machine("alice")
	runner := s.machine("runner")
	runner.ok("up", "--allow", "alice")
	flags := append(alice.writeInputs(size), "--on", "runner")
	for _, point := range []fault.Point{fault.JobPrepared, fault.StartRecorded, fault.EndReceived} {
		runner.arm(point)
		id := alice.start("echo run >>"+runner.path(string(point))+"; "+copyInputs, flags...)
		alice.wantCopiedInputs(alice.receives(id).Results[0], size)
		equal(t, []any{runner.fired(point), readFile(t, runner.path(string(point)))}, []any{true, "run\n"})
	}
	runner.awaitNoInputs()
}

func TestEachAttemptGetsFreshFiles(t *testing.T) {
	const size = 1 << 20
	s := newServer(t)
	alice := s.machine("alice")
	s.machine("runner").ok("up", "--pool", "gpu")
	const failOnce = `if [ $JOBCAR_ATTEMPT = 1 ]; then rm "$JOBCAR_INPUTS/data.bin"; touch "$JOBCAR_ARTIFACTS/stale"; exit 1; fi; `
	for _, where := range [][]string{nil, {"--pool", "gpu"}} {
		id := alice.start(failOnce+copyInputs, slices.Concat(alice.writeInputs(size), where, []string{"--max_attempts", "2", "--retry_on", "failed"})...)
		alice.wantCopiedInputs(alice.receives(id).Results[0], size)
	}
	alice.awaitNoInputs()
}

func TestFilesPassASmallMaxPayload(t *testing.T) {
	const size = 50_000
	f := newSmallFleet(t, 4<<10)
	alice := f.member("alice", "--submit", "gpu")
	f.member("runner", "--serve", "gpu").ok("up", "--pool", "gpu")
	id := alice.start(copyInputs, append(alice.writeInputs(size), "--pool", "gpu")...)
	alice.wantCopiedInputs(alice.receives(id).Results[0], size)
}

func TestAJobWhoseInputsCannotBeFetched(t *testing.T) {
	s := newServer(t)
	alice := s.machine("alice")
	runner := s.machine("runner")
	runner.ok("up", "--allow", "alice", "--max_jobs", "1")
	flags := append(alice.writeInputs(1<<20), "--on", "runner")
	g := alice.gate()
	queueBehindAnother := func() (ahead, id string, open func()) {
		ahead = alice.start(g.wait(), "--on", "runner")
		open = g.reached()
		return ahead, alice.start("touch "+alice.path("ran"), flags...), open
	}

	ahead, id, open := queueBehindAnother()
	conn := alice.bus()
	_, err := conn.Request("$JS.API.STREAM.PURGE."+string(subjects.BodyStream), nil, stepTimeout)
	check(t, err)
	open()
	failed := alice.collect(2)
	equal(t, []codec.Cause{failed[ahead].Cause, failed[id].Cause}, []codec.Cause{codec.Exited, codec.SpawnFailed})
	contains(t, *failed[id].Detail, "its files cannot be put in place")

	// While the server is down the job waits for its files, and can be stopped.
	_, id, open = queueBehindAnother()
	s.process.kill()
	open()
	eventually(t, "it is being prepared", func() bool {
		dirs, _ := filepath.Glob(filepath.Join(runner.home, "sessions/*/jobs", id+".work"))
		return len(dirs) == 1
	})
	runner.ok("down")
	runner.awaitNoInputs()
	_, err = os.Stat(alice.path("ran"))
	equal(t, os.IsNotExist(err), true)
}
