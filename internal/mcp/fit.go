package mcp

import (
	"encoding/json"
	"fmt"
	"math"
	"sort"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/marshal"
)

const (
	minTextChars = 160 // no text is cut shorter than this
	noteChars    = 300 // kept free for the note
)

// fit makes a reply fit in MaxChars. It cuts the longest texts to one length, and if
// that is not enough, shortens the list in the reply. It never drops a result, since no
// later call would bring it. The note says what was cut.
func fit(fields map[string]any, cfg Config) (fitted map[string]any, note string) {
	size := func(limit int) int { return len(marshal.JSON.Encode(shorten(fields, limit))) }
	room := cfg.MaxChars - noteChars
	limit := math.MaxInt
	if size(limit) > room {
		if size(minTextChars) > room {
			note = cutList(fields, cfg, func() bool { return size(minTextChars) <= room })
		}
		limit = minTextChars + sort.Search(room, func(n int) bool { return size(minTextChars+n+1) > room })
		if size(limit) < size(math.MaxInt) {
			note += fmt.Sprintf(" Long texts are cut; %sread gives a job's whole text at %sID%s.", cfg.ToolPrefix, notice.Scheme, notice.TextSuffix)
		}
	}
	return shorten(fields, limit).(map[string]any), note
}

// cutList drops entries from the end of the list in a reply until fits is true, and
// says so.
func cutList(fields map[string]any, cfg Config, fits func() bool) (note string) {
	for _, name := range []string{"jobs", "daemons", "peers"} {
		list, _ := fields[name].([]any)
		if len(list) < 2 {
			continue
		}
		kept := 1 + sort.Search(len(list)-1, func(n int) bool {
			fields[name] = list[:n+2]
			return !fits()
		})
		fields[name] = list[:kept]
		note = fmt.Sprintf(" Only %d of the %s fit; ", kept, name)
		if _, paged := fields["total"]; !paged {
			return note + cfg.ToolPrefix + "job_list has them all."
		}
		offset, _ := fields["offset"].(json.Number)
		skipped, _ := offset.Int64() // an absent one is 0
		fields["has_more"] = true
		return note + fmt.Sprintf("go on with offset %d.", skipped+int64(kept))
	}
	return ""
}

// shorten returns a copy of some JSON with no text longer than limit.
func shorten(value any, limit int) any {
	switch value := value.(type) {
	case string:
		return notice.Shorten(value, limit)
	case codec.Result:
		return notice.Text(value, limit)
	case []any:
		list := make([]any, len(value))
		for i, item := range value {
			list[i] = shorten(item, limit)
		}
		return list
	case map[string]any:
		fields := make(map[string]any, len(value))
		for name, field := range value {
			if name == dataField { // a job's structured output is never cut
				fields[name] = field
			} else {
				fields[name] = shorten(field, limit)
			}
		}
		return fields
	}
	return value
}
