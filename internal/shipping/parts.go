package shipping

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"unicode/utf8"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/ring"
)

// part is one part of a result, on its runner.
type part struct {
	codec.StoredPart
	// Its bytes are in data, or else in the file at path.
	data []byte
	path string
	// isOutputAgain says that it has the same bytes as the output, and shares them.
	isOutputAgain bool
}

// takesRoom reports whether the part's bytes have to be sent.
func (p *part) takesRoom() bool { return p.In == codec.InBody && !p.isOutputAgain }

// parts are those of one result. The output is the first, if there is any.
type parts []*part

// findParts lists what an ended job has left. Of its output, and of the text that was
// made from that, it takes the last maxOutput bytes.
func findParts(files home.Job, result codec.Result, maxOutput int64) (found parts, err error) {
	whole, err := ring.Read(files.Ring(), math.MaxInt64, 0)
	if err != nil {
		return nil, err
	}
	var output codec.Chunk
	if whole.Size > 0 {
		if output, err = ring.Read(files.Ring(), whole.Size-maxOutput, maxOutput); err != nil {
			return nil, err
		}
		found = append(found, partInMemory(Output, output.Data, output.NextOffset, result))
	}
	err = filepath.WalkDir(files.KeptDir(), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		stat, err := entry.Info()
		if err != nil {
			return err
		}
		name := path[len(files.KeptDir())+1:]
		size := stat.Size()
		mayBeInResult := path == files.JSON() && size == int64(len(codec.OrZero(result.Structured).Data))
		if path != files.Text() && !mayBeInResult {
			found = append(found, &part{StoredPart: codec.StoredPart{Name: name, Size: size}, path: path})
			return nil
		}
		from := int64(0)
		if path == files.Text() {
			from = max(0, size-maxOutput)
		}
		data, err := readRange(path, from, size)
		p := partInMemory(name, data, size, result)
		p.isOutputAgain = p.In == codec.InBody && len(p.data) > 0 && len(found) > 0 && found[0].Name == Output && bytes.Equal(p.data, found[0].data)
		found = append(found, p)
		return err
	})
	if errors.Is(err, fs.ErrNotExist) && !slices.ContainsFunc(found, func(p *part) bool { return p.Name != Output }) {
		err = nil // most jobs have no kept directory
	}
	return found, err
}

// partInMemory returns the part whose bytes up to end are data.
func partInMemory(name string, data []byte, end int64, result codec.Result) *part {
	// What was cut begins with a whole character.
	for skipped := 1; skipped < utf8.UTFMax && int64(len(data)) < end && len(data) > 0 && !utf8.RuneStart(data[0]); skipped++ {
		data = data[1:]
	}
	size := int64(len(data))
	p := &part{StoredPart: codec.StoredPart{Name: name, Size: size, Skipped: end - size}, data: data}
	switch string(data) {
	case result.Result:
		p.In = codec.InText
	case string(codec.OrZero(result.Structured).Data):
		p.In = codec.InData
	}
	return p
}

func readRange(path string, from, to int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data := make([]byte, to-from)
	_, err = file.ReadAt(data, from)
	return data, err
}

// size returns how many bytes have to be sent.
func (all parts) size() (total int64) {
	for _, p := range all {
		if p.takesRoom() {
			total += p.Size
		}
	}
	return total
}

// leaveOutLargest marks parts as missing until the rest fit in limit bytes, and returns them.
func (all parts) leaveOutLargest(limit int64) (missing []string) {
	largestFirst := slices.SortedStableFunc(slices.Values(all), func(a, b *part) int { return cmp.Compare(b.Size, a.Size) })
	for _, p := range largestFirst {
		sharesMissing := p.isOutputAgain && all[0].In == codec.NotThere
		if sharesMissing || p.takesRoom() && all.size() > limit {
			p.In = codec.NotThere
			missing = append(missing, p.Name)
		}
	}
	return missing
}

// list returns the parts as a result lists them, laid out as writeTo writes them.
func (all parts) list() (list []codec.StoredPart) {
	var offset int64
	for _, p := range all {
		listed := p.StoredPart // the output is at offset 0, and so is what shares its bytes
		if p.takesRoom() {
			listed.Offset = offset
			offset += p.Size
		}
		list = append(list, listed)
	}
	return list
}

// writeTo writes the bytes of the parts, back to back.
func (all parts) writeTo(w io.Writer) error {
	for _, p := range all {
		if !p.takesRoom() {
			continue
		}
		if err := p.writeTo(w); err != nil {
			return fmt.Errorf("cannot read %s: %w", p.Name, err)
		}
	}
	return nil
}

func (p *part) writeTo(w io.Writer) error {
	if p.path == "" {
		_, err := w.Write(p.data)
		return err
	}
	file, err := os.Open(p.path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	_, err = io.CopyN(w, file, p.Size)
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
