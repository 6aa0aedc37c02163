package sidecar

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/store"
	"github.com/jobcar/jobcar/internal/structured"
	"github.com/jobcar/jobcar/internal/transcript"
)

// pointer is a URI that `read` follows: scheme, id, and whatever comes after.
type pointer struct{ scheme, id, rest string }

func parsePointer(uri string) (pointer, error) {
	for _, scheme := range []string{notice.Scheme, notice.HistoryScheme, notice.ImageScheme} {
		if after, ok := strings.CutPrefix(uri, scheme); ok && (after != "" || scheme == notice.HistoryScheme) {
			end := strings.IndexAny(after+"/", "./?")
			return pointer{scheme, after[:end], after[end:]}, nil
		}
	}
	return pointer{}, codec.InvalidArgument.Errorf("uri must be agent://ID, history://ID or history://, not %.64q", uri)
}

// path returns the steps into the JSON: those of the URI's path, then of its query.
func (p pointer) path() (path structured.Path, err error) {
	steps, query, asked := strings.Cut(strings.TrimPrefix(p.rest, ".json"), "?")
	query, named := strings.CutPrefix(query, "q=")
	if asked && !named || steps != "" && steps[0] != '/' {
		return nil, codec.InvalidArgument.Errorf("uri: cannot read %.64q; after the id comes /a/0 or ?q=.a[0]", p.rest)
	}
	for step := range strings.FieldsFuncSeq(steps, func(r rune) bool { return r == '/' }) {
		path = append(path, unescape(step))
	}
	if !asked {
		return path, nil
	}
	more, err := structured.ParseQuery(unescape(query))
	return append(path, more...), err
}

func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

func (s *Sidecar) read(ctx context.Context, r *request, params *codec.ReadParams) (*codec.Text, error) {
	p, err := parsePointer(params.URI)
	if err != nil {
		return nil, err
	}
	page := pager{params.Offset, r.piece()}
	if p == (pointer{scheme: notice.HistoryScheme}) {
		return s.answers.page(r.owner, page, func() (string, error) { return s.agentIndex(r) })
	}
	rec, err := s.resolve(ctx, r, p.id)
	if err != nil {
		return nil, err
	}
	uri := p.scheme + rec.ID + p.rest
	if rec = s.refreshUnstarted(ctx, rec); !s.runner.HasFiles(rec) && rec.IsJob() {
		return askFiles(ctx, s, rec, codec.OpRead, codec.ReadParams{URI: uri, Offset: params.Offset})
	}
	files := s.runner.Files(rec)
	if p.scheme == notice.HistoryScheme {
		return s.answers.page(uri, page, func() (string, error) { return s.history(rec, files) })
	}
	result, err := s.runner.Result(rec.ID)
	if err != nil {
		return nil, err
	}
	hasJSON := codec.OrZero(result.Structured).Kept
	switch n, _ := strconv.Atoi(strings.TrimPrefix(p.rest, "/")); {
	case p.scheme == notice.ImageScheme && (n < 1 || n > len(result.Images)):
		return nil, codec.NotFound.Errorf("job %s has %d images", rec.ID, len(result.Images))
	case p.scheme == notice.ImageScheme:
		return page.file(rec, files.Image(n), true)
	case p.rest == notice.TextSuffix, p.rest == "" && !hasJSON:
		return s.text(rec, result, page)
	case p.rest == "":
		return page.file(rec, files.JSON(), false)
	}
	path, err := p.path()
	if err != nil {
		return nil, err
	} else if !hasJSON {
		return nil, codec.NotFound.Errorf("job %s has no structured output; %s%s is its text", rec.ID, notice.Scheme, p.id)
	}
	return s.answers.page(uri, page, func() (string, error) { return s.query(rec, files, path) })
}

func (s *Sidecar) text(rec store.Record, result codec.Result, page pager) (*codec.Text, error) {
	if !rec.Long && !rec.Remote || !rec.IsJob() {
		return page.text(result.Result)
	}
	text, err := page.file(rec, s.runner.Files(rec).Text(), false)
	if !codec.NotFound.Is(err) || rec.Evicted {
		return text, err
	}
	// A text that was shortened ends in a pointer. A whole one has been synced, and the raw output may not have.
	if rec.Remote && result.Result != "" && !strings.Contains(result.Result, notice.Scheme) {
		return page.text(result.Result)
	}
	chunk, err := s.runner.Output(rec, 0, math.MaxInt64) // there was no need, or no room, for the file
	if err != nil {
		return nil, err
	}
	visible, _ := runner.VisibleText(rec, chunk, nil) // a problem is told in the text
	return page.text(visible)
}

func (s *Sidecar) query(rec store.Record, files home.Job, path structured.Path) (string, error) {
	data, err := os.ReadFile(files.JSON())
	if err != nil {
		return "", gone(rec, err)
	}
	if data, err = structured.Parse(data, s.cfg.Settings.MaxDepth); err == nil {
		data, err = structured.Select(data, path)
	}
	if err != nil {
		return "", codec.InvalidArgument.Errorf("what %s wrote cannot be queried: %v; %s%s shows it", rec.ID, err, notice.Scheme, rec.ID)
	}
	return structured.Show(data), nil
}

func gone(rec store.Record, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return codec.NotFound.Errorf("that artifact of %s is gone, as those of dead letters go to stay under max_disk", rec.ID)
	}
	return err
}

// history reads the job's own file while it runs, and the kept copy after.
func (s *Sidecar) history(rec store.Record, files home.Job) (string, error) {
	for _, path := range []string{files.History(), files.Scratch(home.HistoryFile), files.History()} {
		if data, err := artifact.ReadFile(path, s.cfg.Settings.MaxArtifacts, "max_artifacts"); err != nil {
			return "", codec.InvalidArgument.Errorf("the transcript of %s %v", rec.ID, err)
		} else if len(data) > 0 {
			return transcript.Render(data), nil
		}
	}
	return "", codec.NotFound.Errorf("job %s has no transcript; a job writes one to $%s", rec.ID, artifact.HistoryVariable)
}

// agentIndex lists the current conversation's agents, newest first.
func (s *Sidecar) agentIndex(r *request) (string, error) {
	recs, _, err := s.runner.List(r.owner, store.Agents, codec.Paging{Limit: math.MaxInt})
	var b strings.Builder
	for _, rec := range recs {
		if !r.current(rec) {
			continue
		}
		name := rec.ID
		if named, found := s.agent(r.owner, r.epochs(), rec.AgentID); found && named.ID == rec.ID {
			name = rec.AgentID
		}
		fmt.Fprintf(&b, "- %s%s  %s  %s\n", notice.HistoryScheme, name, rec.Status, screen.Line(rec.Description))
	}
	if b.Len() == 0 {
		return "This conversation has started no agents.\n", err
	}
	return "# Agents\n\n" + b.String(), err
}
