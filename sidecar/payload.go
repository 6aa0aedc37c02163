package sidecar

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/store"
	"github.com/jobcar/jobcar/internal/structured"
)

var errCallerOnBus = &codec.Error{Code: codec.InvalidArgument, Message: `unknown parameter "caller"`}

// checkPayload holds what a start brings to its limits, and completes its stdin.
func (s *Sidecar) checkPayload(r *request, p *codec.StartParams) error {
	if p.StdinUpload != "" {
		data, err := os.ReadFile(s.uploadFile(r, p.StdinUpload))
		if errors.Is(err, fs.ErrNotExist) {
			return codec.InvalidArgument.Errorf("stdin_upload names no upload")
		} else if err != nil {
			return err
		}
		p.StdinFile = string(data)
		p.StdinUpload = ""
	}
	limits := s.cfg.Settings
	switch size := len(store.Script(p.Command, p.Args)); {
	case size > int(limits.MaxCommand):
		return overLimit("the command with its args", size, limits.MaxCommand, "max_command")
	case len(p.Description) > int(limits.MaxDescription):
		return overLimit("the description", len(p.Description), limits.MaxDescription, "max_description")
	case len(p.StdinFile) > int(limits.MaxStdin):
		return overLimit("stdin_file", len(p.StdinFile), limits.MaxStdin, "max_stdin")
	case p.Caller != nil && r.socket == nil:
		return errCallerOnBus
	case p.Schema == "":
		return nil
	}
	var text string
	if json.Unmarshal([]byte(p.Schema), &text) == nil { // the file's content, in place of the object
		p.Schema = codec.RawJSON(text)
	}
	if _, err := structured.Compile([]byte(p.Schema), limits.MaxDepth); err != nil {
		return codec.InvalidArgument.Errorf("schema: %.500v", err)
	}
	return nil
}

// uploadFile is removed by the start that uses it, or else by a later sweep.
func (s *Sidecar) uploadFile(r *request, key string) string {
	return filepath.Join(s.home.Session(s.cfg.Session).Jobs(), fmt.Sprintf("%.16x.upload", sha256.Sum256([]byte(r.owner+"/"+key))))
}

func (s *Sidecar) upload(ctx context.Context, r *request, p *protocol.UploadParams) (*codec.None, error) {
	if limit := s.cfg.Settings.MaxStdin; p.Size > int64(limit) {
		return nil, overLimit("stdin_file", int(p.Size), limit, "max_stdin")
	} else if p.Offset > p.Size-int64(len(p.Data)) {
		return nil, codec.InvalidArgument.Errorf("offset and data reach past size")
	}
	if err := s.runner.MakeRoomFor(ctx, int64(len(p.Data))); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(s.uploadFile(r, p.Upload), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	_, err = file.WriteAt(p.Data, p.Offset)
	if err == nil && p.Offset+int64(len(p.Data)) == p.Size {
		err = file.Sync()
	}
	return &codec.None{}, errors.Join(err, file.Close())
}
