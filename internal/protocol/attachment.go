package protocol

import (
	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/subjects"
)

// Names of attachments.
const (
	// FilesAttachment is a tar archive of what the job finds under $JOBCAR_INPUTS.
	FilesAttachment = "files"
	// StdinAttachment is a stdin_file that is too large to wait in a pool's queue.
	StdinAttachment = "stdin"
	// BaseAttachment and DifferenceAttachment are the parts of a snapshot of a working tree. Jobs
	// share a base, and a runner fetches it only if it has no copy.
	BaseAttachment       = "base"
	DifferenceAttachment = "difference"
)

// maxInline is the most bytes that one attachment or stdin_file adds to a message.
const maxInline = 64 << 10

// InlineLimit returns the size up to which a body travels inside a message of at most maxBody bytes.
func InlineLimit(maxBody int) int { return min(maxInline, maxBody/4) }

// Attachment is a body that goes with a start. At most one of Data, Upload and Stored is
// set. With none, it is already among the job's files: see home.Job.Attachment.
type Attachment struct {
	// Size is what it counts towards max_inputs. For an archive, that is its files' contents.
	Size int64 `json:"size,omitempty"`
	// Count is the number of entries in an archive, for max_files.
	Count  int         `json:"count,omitempty"`
	Data   []byte      `json:"data,omitempty"`
	Upload string      `json:"upload,omitempty"` // see UploadParams
	Stored *codec.Body `json:"stored,omitempty"` // by the job's owner, for its runner or pool
}

// UploadParams sends one piece of a large body ahead of the start that names it. The
// pieces are sent in order, and any may be repeated. The upload is whole once a piece
// without More reaches Size.
type UploadParams struct {
	Upload string `json:"upload" required:"true" help:"a key that the caller makes up"`
	Size   int64  `json:"size" help:"the size of the whole"`
	Offset int64  `json:"offset" help:"where this piece begins"`
	Data   []byte `json:"data" help:"the piece"`
	// More is for a stream that turns out longer than Size, as an archive does.
	More bool `json:"more,omitempty"`
	// Stdin says that it is a stdin_file, whose limit is max_stdin.
	Stdin bool `json:"stdin,omitempty"`
	// Jobs says that it is the jobs of a group, whose limit is max_group_size.
	Jobs bool `json:"jobs,omitempty"`
}

// Attach adds an attachment to the request.
func (r *StartRequest) Attach(name string, a Attachment) {
	// The map is copied, since other requests may share it.
	attached := map[string]Attachment{name: a}
	for other, kept := range r.Attached {
		if other != name {
			attached[other] = kept
		}
	}
	r.Attached = attached
}

// Uploads returns the keys of all the uploads that the request names.
func (r *StartRequest) Uploads() (keys []string) {
	add := func(key string) {
		if key != "" {
			keys = append(keys, key)
		}
	}
	add(r.StdinUpload)
	for _, f := range r.Files {
		add(f.Upload)
	}
	for _, a := range r.Attached {
		add(a.Upload)
	}
	return keys
}

// Bodies returns the attachments that are stored in JetStream.
func (r *StartRequest) Bodies() (bodies []codec.Body) {
	for _, a := range r.Attached {
		if a.Stored != nil {
			bodies = append(bodies, *a.Stored)
		}
	}
	return bodies
}

func (r *StartRequest) checkAttached() error {
	const maxAttachments = 8
	_, hasArchive := r.Attached[FilesAttachment]
	switch {
	case len(r.File) > 0: // jobcar's own clients have read the paths, and cleared them
		return codec.InvalidArgument.Errorf(`file names paths, and a sidecar reads none for a caller; send files:[{"name":…,"content":…}]`)
	case hasArchive && len(r.Files) > 0:
		return codec.InvalidArgument.Errorf("give files or an archive of them, not both")
	case len(r.Attached) > maxAttachments:
		return codec.InvalidArgument.Errorf("a start can have at most %d attachments", maxAttachments)
	}
	for name, a := range r.Attached {
		if err := subjects.CheckName(name); err != nil {
			return codec.InvalidArgument.Errorf("attached: %v", err)
		}
		if a.Size < 0 {
			return codec.InvalidArgument.Errorf("attached: the size of %s must not be negative", name)
		}
	}
	return nil
}
