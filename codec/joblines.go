package codec

import (
	"bytes"
	"encoding/json"

	"github.com/vmihailenco/msgpack/v5"
)

// JobLines is the jobs of a group, as text: one JSON object of start parameters on each
// line. A request may have that text, or an array of the objects.
type JobLines string

// JobLinesOf returns the lines for some jobs. A field that is left zero takes the group's default.
func JobLinesOf(jobs ...StartParams) (JobLines, error) { return linesOf(jobs) }

func linesOf[T any](jobs []T) (JobLines, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	for i, job := range jobs {
		if err := encoder.Encode(job); err != nil {
			return "", InvalidArgument.Errorf("jobs: line %d: %v", i+1, err)
		}
	}
	return JobLines(text.String()), nil
}

// UnmarshalJSON reads a string or an array.
func (l *JobLines) UnmarshalJSON(text []byte) (err error) {
	var jobs []json.RawMessage
	if json.Unmarshal(text, &jobs) != nil {
		return json.Unmarshal(text, (*string)(l))
	}
	*l, err = linesOf(jobs)
	return err
}

// DecodeMsgpack reads a string or an array.
func (l *JobLines) DecodeMsgpack(dec *msgpack.Decoder) error {
	value, err := dec.DecodeInterfaceLoose()
	if err != nil {
		return err
	}
	switch value := value.(type) {
	case nil:
	case string:
		*l = JobLines(value)
	case []any:
		*l, err = linesOf(value)
	default:
		err = InvalidArgument.Errorf("jobs must be a string or an array")
	}
	return err
}
