package control

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"

	"golang.org/x/sync/singleflight"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/blob"
	"github.com/jobcar/jobcar/internal/bundle"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/inputs"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/retention"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/internal/settings"
)

// Attachments stores the bodies that come with a start, where its runner will find them.
type Attachments struct {
	Settings *settings.Settings
	Sessions *session.Registry
	Bus      *bus.Bus
	Uploads  *Uploads
	Stored   *retention.Stored

	storing singleflight.Group // by upload and place
}

// check holds a start's attachments and files to the limits. It changes nothing.
func (a *Attachments) check(req *Request) error {
	files, err := a.listFiles(req)
	if err != nil {
		return err
	}
	size, count := files.Size, files.Count()
	for name, attachment := range req.Attached {
		if attachment.Upload != "" {
			if _, err := a.Uploads.size(req.From.Owner, attachment.Upload); err != nil {
				return err
			}
		}
		count += attachment.Count
		if name != protocol.StdinAttachment {
			size += attachment.Size
		} else if limit := a.Settings.MaxStdin; attachment.Size > int64(limit) {
			return OverLimit("stdin_file", int(attachment.Size), limit, "max_stdin")
		}
	}
	switch {
	case size > int64(a.Settings.MaxInputs):
		return OverLimit("the job's input", int(size), a.Settings.MaxInputs, "max_inputs")
	case count > a.Settings.MaxFiles:
		return codec.ResourceExhausted.Errorf("the job is given %d files and folders, over the limit of %d (max_files)", count, a.Settings.MaxFiles)
	case req.Function != nil && len(req.File)+len(req.Files) > 0:
		return codec.InvalidArgument.Errorf("a function takes no files")
	}
	return nil
}

// listFiles returns the files that are listed in the request itself.
func (a *Attachments) listFiles(req *Request) (*bundle.Bundle, error) {
	files := &bundle.Bundle{}
	for _, f := range req.Files {
		if f.Upload == "" {
			files.AddInline(f)
			continue
		}
		size, err := a.Uploads.size(req.From.Owner, f.Upload)
		if err != nil {
			return nil, err
		}
		files.AddUploaded(f, a.Uploads.path(req.From.Owner, f.Upload), size)
	}
	return files, nil
}

// store makes a start's attachments durable, and rewrites the request so that it no longer
// names an upload. Such a request can be saved, and started again. The bodies of a job
// that runs here go among its files, and those of any other into JetStream.
func (a *Attachments) store(ctx context.Context, req *Request, runsHere bool) error {
	if len(req.Files) > 0 {
		if err := a.packFiles(ctx, req); err != nil {
			return err
		}
	}
	if !runsHere && req.Pool != "" && len(req.StdinFile) > a.inlineLimit() {
		if req.PTY { // the runner will not have it in memory
			if err := keeper.CheckTerminalInput(req.StdinFile); err != nil {
				return fmt.Errorf("stdin_file: %w", err)
			}
		}
		req.Attach(protocol.StdinAttachment, protocol.Attachment{Size: int64(len(req.StdinFile)), Data: []byte(req.StdinFile)})
		req.StdinFile = ""
	}
	store := a.storeRemotely
	if runsHere {
		store = a.storeHere
	} else if err := a.Stored.Reserve(ctx, 0); err != nil { // its result will need room, even if it has no input
		return err
	}
	for name, attachment := range req.Attached {
		if attachment.Stored != nil || (attachment.Upload == "" && len(attachment.Data) == 0) {
			continue
		}
		stored, err := store(ctx, req, name)
		if err != nil {
			return fmt.Errorf("cannot store the job's %s: %w", name, err)
		}
		req.Attach(name, stored)
	}
	return nil
}

func (a *Attachments) inlineLimit() int { return protocol.InlineLimit(a.Bus.MaxBody()) }

// packFiles replaces the request's list of files with an archive.
func (a *Attachments) packFiles(ctx context.Context, req *Request) error {
	files, err := a.listFiles(req)
	if err != nil {
		return err
	}
	archive := files.Pack()
	defer func() { _ = archive.Close() }()
	req.Files = nil
	return a.Add(ctx, req, protocol.FilesAttachment, archive, files.Size)
}

// Add attaches a body that the sidecar itself has made. size is what it counts towards max_inputs.
func (a *Attachments) Add(ctx context.Context, req *Request, name string, body io.Reader, size int64) error {
	buffered := bufio.NewReaderSize(body, a.inlineLimit()+1)
	data, err := buffered.Peek(a.inlineLimit() + 1)
	switch {
	case errors.Is(err, io.EOF) && len(data) > 0:
		req.Attach(name, protocol.Attachment{Size: size, Data: data})
		return nil
	case err != nil && !errors.Is(err, io.EOF):
		return err
	}
	if err := a.Uploads.Disk.Reserve(ctx, size); err != nil {
		return err
	}
	key := ids.RandomToken()
	req.addedUploads = append(req.addedUploads, key)
	req.Attach(name, protocol.Attachment{Size: size, Upload: key})
	return a.Uploads.create(req.From.Owner, key, buffered)
}

// storeHere puts an attachment among the job's files. Jobs that name one upload share its disk.
func (a *Attachments) storeHere(_ context.Context, req *Request, name string) (protocol.Attachment, error) {
	attachment := req.Attached[name]
	stored := protocol.Attachment{Size: attachment.Size}
	path := a.Uploads.Dir.Job(req.JobID).Attachment(name)
	if err := home.MakeDir(filepath.Dir(path)); err != nil {
		return stored, err
	}
	if attachment.Upload == "" {
		return stored, home.WriteFile(path, attachment.Data)
	}
	err := os.Link(a.Uploads.path(req.From.Owner, attachment.Upload), path)
	if err != nil && !errors.Is(err, os.ErrExist) {
		return stored, err
	}
	return stored, home.Sync(filepath.Dir(path))
}

// storeRemotely puts an attachment in JetStream, unless it is small enough to go with the start.
func (a *Attachments) storeRemotely(ctx context.Context, req *Request, name string) (protocol.Attachment, error) {
	attachment := req.Attached[name]
	place := inputs.Place(a.Sessions.Address(req.From.Owner), req.On, req.Pool)
	var body codec.Body
	var err error
	switch {
	case attachment.Upload != "":
		body, err = a.putUpload(ctx, place, a.Uploads.path(req.From.Owner, attachment.Upload))
	case len(attachment.Data) > a.inlineLimit():
		body, err = a.put(ctx, place, bytes.NewReader(attachment.Data), int64(len(attachment.Data)))
	default:
		return attachment, nil
	}
	return protocol.Attachment{Size: attachment.Size, Count: attachment.Count, Stored: &body}, err
}

// putUpload stores an upload once for each place. A note beside it says where, so that all
// the jobs of a group, and a start that is repeated after a crash, name the same body.
func (a *Attachments) putUpload(ctx context.Context, place blob.Place, path string) (codec.Body, error) {
	note := fmt.Sprintf("%s.%.8x", path, sha256.Sum256([]byte(place.Pieces(""))))
	shared, err, _ := a.storing.Do(note, func() (any, error) {
		var body codec.Body
		if data, err := os.ReadFile(note); err == nil && marshal.Unpack(data, &body) == nil {
			return body, nil
		}
		file, err := os.Open(path)
		if err != nil {
			return body, err
		}
		defer func() { _ = file.Close() }()
		stat, err := file.Stat()
		if err != nil {
			return body, err
		}
		if body, err = a.put(ctx, place, file, stat.Size()); err != nil {
			return body, err
		}
		return body, home.WriteFile(note, marshal.Pack(body))
	})
	return shared.(codec.Body), err
}

func (a *Attachments) put(ctx context.Context, place blob.Place, source io.Reader, size int64) (codec.Body, error) {
	if err := a.Stored.Reserve(ctx, size); err != nil {
		return codec.Body{}, err
	}
	return blob.New(a.Bus).Put(ctx, place, source, blob.Options{Keep: a.Settings.KeepBodies()})
}

// withoutContent returns attachments as a job's record keeps them.
func withoutContent(attached map[string]protocol.Attachment) map[string]protocol.Attachment {
	kept := maps.Clone(attached)
	for name, a := range kept {
		kept[name] = protocol.Attachment{Size: a.Size, Stored: a.Stored}
	}
	return kept
}
