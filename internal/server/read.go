package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"strconv"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/remote"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/internal/shipping"
	"github.com/jobcar/jobcar/internal/store"
	"github.com/jobcar/jobcar/internal/structured"
	"github.com/jobcar/jobcar/internal/transcript"
)

// readAPI follows pointers such as agent://ID, a piece at a time.
type readAPI struct {
	find      *finder
	files     *jobFiles
	settings  *settings.Settings
	table     *jobtable.Table
	tracker   *remote.Tracker
	runner    *runner.Runner
	cache     *textCache
	artifacts *artifactReader
}

func (a *readAPI) read(ctx context.Context, r *request, params *codec.ReadParams) (*codec.Text, error) {
	p, err := parsePointer(params.URI)
	if err != nil {
		return nil, err
	}
	page := pager{offset: params.Offset, limit: r.pieceSize()}
	if p == (pointer{scheme: notice.HistoryScheme}) {
		return a.cache.page(r.Owner, page, func() (string, error) { return a.agentIndex(r) })
	}
	rec, err := a.find.item(ctx, r, p.id)
	if err != nil {
		return nil, err
	}
	uri := p.scheme + rec.ID + p.rest // with the job's id in place of an agent id
	rec = a.tracker.RefreshIfInPool(ctx, rec)
	if p.scheme == notice.HistoryScheme && rec.Remote && !rec.Ended() { // only its runner can have it masked
		return remote.AskForFiles(ctx, a.tracker, rec, codec.OpRead, codec.ReadParams{URI: uri, Offset: params.Offset})
	}
	readHere := func() (*codec.Text, error) { return a.readHere(ctx, rec, p, uri, page) }
	if !rec.IsJob() || a.isInResult(rec, p) {
		return readHere()
	}
	return readFiles(ctx, a.files, rec, codec.OpRead, codec.ReadParams{URI: uri, Offset: params.Offset}, false, readHere)
}

// isInResult reports whether a pointer is to a task's data that came in its result. No file
// has that, so its worker's sidecar need not be there.
func (a *readAPI) isInResult(rec job.Record, p pointer) bool {
	if !rec.ForWorker || !rec.Ended() || p.scheme != notice.Scheme || p.rest == notice.TextSuffix {
		return false
	}
	result, _ := a.table.Result(rec.ID) // the read reports a failure
	return codec.OrZero(result.Structured).Data != ""
}

// readHere follows a pointer without asking the job's runner, unless that has more of its text.
func (a *readAPI) readHere(ctx context.Context, rec job.Record, p pointer, uri string, page pager) (*codec.Text, error) {
	if p.scheme == notice.HistoryScheme {
		return a.cache.page(uri, page, func() (string, error) { return a.transcript(ctx, rec) })
	}
	result, err := a.table.Result(rec.ID)
	if err != nil {
		return nil, err
	}
	hasJSON := codec.OrZero(result.Structured).Kept
	switch {
	case p.scheme == notice.PatchScheme:
		return a.patch(ctx, rec, result, p, page)
	case p.scheme == notice.FileScheme:
		return a.artifacts.read(ctx, rec, result, p.rest, page)
	case p.scheme == notice.ImageScheme:
		n, _ := strconv.Atoi(strings.TrimPrefix(p.rest, "/"))
		if n < 1 || n > len(result.Images) {
			return nil, codec.NotFound.Errorf("job %s has %d images", rec.ID, len(result.Images))
		}
		return a.files.page(ctx, rec, a.files.of(rec).Image(n), page, true)
	case p.rest == notice.TextSuffix, p.rest == "" && !hasJSON:
		return a.text(ctx, rec, result, page)
	case p.rest == "" && result.Structured.Data != "":
		return page.text(string(result.Structured.Data))
	case p.rest == "":
		return a.files.page(ctx, rec, a.files.of(rec).JSON(), page, false)
	}
	path, err := p.path()
	if err != nil {
		return nil, err
	}
	if !hasJSON {
		return nil, codec.NotFound.Errorf("job %s has no structured output; %s%s is its text", rec.ID, notice.Scheme, p.id)
	}
	return a.cache.page(uri, page, func() (string, error) { return a.query(ctx, rec, result.Structured.Data, path) })
}

// text returns a job's whole text: from its result, its text file, or else its raw output.
func (a *readAPI) text(ctx context.Context, rec job.Record, result codec.Result, page pager) (*codec.Text, error) {
	if !rec.IsJob() || (!rec.Truncated && !rec.Remote) {
		return page.text(result.Result)
	}
	files := a.files.of(rec)
	if a.files.runnerHasMore(ctx, rec, shipping.NameOf(files, files.Text()), page.offset) {
		params := codec.ReadParams{URI: notice.Scheme + rec.ID + notice.TextSuffix, Offset: page.offset}
		if text, err := remote.AskForFiles(ctx, a.tracker, rec, codec.OpRead, params); err == nil {
			return text, nil
		}
	}
	text, err := a.files.page(ctx, rec, files.Text(), page, false)
	if !codec.NotFound.Is(err) || rec.Evicted || errors.Is(err, shipping.ErrOnRunner) {
		return text, err
	}
	// A remote record does not say whether the text was truncated, but such a text ends in a
	// pointer. A whole one is preferred: it has been synced, and the raw output may not have.
	if rec.Remote && result.Result != "" && !strings.Contains(result.Result, notice.Scheme) {
		return page.text(result.Result)
	}
	chunk, err := a.files.output(ctx, rec, 0, math.MaxInt64) // there was no need, or no room, for the file
	if err != nil {
		return nil, err
	}
	visible, _ := runner.VisibleText(rec, chunk, nil) // a problem is told in the text
	return page.text(visible)
}

// query selects from a job's data: from inline, the copy in its result, if it has one.
func (a *readAPI) query(ctx context.Context, rec job.Record, inline codec.RawJSON, path structured.Path) (_ string, err error) {
	data := []byte(inline)
	if inline == "" {
		if data, err = a.files.readAll(ctx, rec, a.files.of(rec).JSON(), a.settings.MaxArtifacts); err != nil {
			return "", explainMissing(rec, err)
		}
	}
	data, err = structured.Parse(data, a.settings.MaxDepth)
	if err == nil {
		data, err = structured.Select(data, path)
	}
	if err != nil {
		return "", codec.InvalidArgument.Errorf("what %s wrote cannot be queried: %v; %s%s shows it", rec.ID, err, notice.Scheme, rec.ID)
	}
	return structured.Show(data), nil
}

// transcript reads the job's own file while it runs, and the kept copy after. The copy is
// tried twice, since the job may end in between.
func (a *readAPI) transcript(ctx context.Context, rec job.Record) (string, error) {
	files := a.files.of(rec)
	if !a.files.parts.OnDisk(rec) {
		data, err := a.files.readAll(ctx, rec, files.History(), a.settings.MaxTranscript)
		if errors.Is(err, fs.ErrNotExist) {
			return "", errNoTranscript(rec)
		}
		if err != nil {
			return "", err
		}
		return transcript.Render(data), nil
	}
	paths := []string{files.History()}
	if !rec.Remote {
		if err := a.runner.UpdateTranscript(ctx, rec); err != nil {
			return "", err
		}
		paths = append(paths, files.LiveHistory(), files.History())
	}
	for _, path := range paths {
		data, err := artifact.ReadFile(path, a.settings.MaxTranscript, "max_transcript")
		if err != nil {
			return "", codec.InvalidArgument.Errorf("the transcript of %s %v", rec.ID, err)
		}
		if len(data) > 0 {
			return transcript.Render(data), nil
		}
	}
	return "", errNoTranscript(rec)
}

func errNoTranscript(rec job.Record) error {
	return codec.NotFound.Errorf("job %s has no transcript; a job writes one to $%s", rec.ID, artifact.HistoryVariable)
}

// agentIndex lists the current conversation's agents, newest first.
func (a *readAPI) agentIndex(r *request) (string, error) {
	recs, err := a.table.ListAll(r.Owner, store.Agents)
	if err != nil {
		return "", err
	}
	var index strings.Builder
	for _, rec := range recs {
		if !r.IsCurrent(rec) {
			continue
		}
		name := rec.ID
		if named, found := a.table.ByAgentID(r.Owner, r.Epochs(), rec.AgentID); found && named.ID == rec.ID {
			name = rec.AgentID
		}
		fmt.Fprintf(&index, "- %s%s  %s  %s\n", notice.HistoryScheme, name, rec.Status, screen.Line(rec.Description))
	}
	if index.Len() == 0 {
		return "This conversation has started no agents.\n", nil
	}
	return "# Agents\n\n" + index.String(), nil
}
