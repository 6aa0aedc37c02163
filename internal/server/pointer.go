package server

import (
	"net/url"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/structured"
)

// pointer is a URI that `read` follows: its scheme, an id, and whatever comes after.
type pointer struct{ scheme, id, rest string }

func parsePointer(uri string) (pointer, error) {
	for _, scheme := range []string{notice.Scheme, notice.HistoryScheme, notice.ImageScheme, notice.FileScheme, notice.PatchScheme} {
		if after, ok := strings.CutPrefix(uri, scheme); ok && (after != "" || scheme == notice.HistoryScheme) {
			end := strings.IndexAny(after+"/", "./?")
			return pointer{scheme, after[:end], after[end:]}, nil
		}
	}
	return pointer{}, codec.InvalidArgument.Errorf("uri must be agent://ID, artifact://ID/NAME, patch://ID, history://ID or history://, not %.64q", uri)
}

// path returns the steps into the JSON: those of the URI's path, then of its query.
func (p pointer) path() (structured.Path, error) {
	steps, query, hasQuery := strings.Cut(strings.TrimPrefix(p.rest, ".json"), "?")
	query, hasQ := strings.CutPrefix(query, "q=")
	if (hasQuery && !hasQ) || (steps != "" && steps[0] != '/') {
		return nil, codec.InvalidArgument.Errorf("uri: cannot read %.64q; after the id comes /a/0 or ?q=.a[0]", p.rest)
	}
	var path structured.Path
	for step := range strings.FieldsFuncSeq(steps, func(r rune) bool { return r == '/' }) {
		path = append(path, unescape(step))
	}
	if !hasQuery {
		return path, nil
	}
	more, err := structured.ParseQuery(unescape(query))
	return append(path, more...), err
}

// unescape decodes %XX, unless the text is not validly escaped.
func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}
