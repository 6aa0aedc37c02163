package cli

import (
	"context"
	"errors"
	"io/fs"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/seal"
)

type sealKeyParams struct {
	File string `json:"file" required:"true" help:"the file to write the private key to"`
}

type sealKey struct {
	File      string `json:"file"`
	PublicKey string `json:"public_key"`
}

func (fc fleetCommands) makeSealKey(_ context.Context, p *sealKeyParams) error {
	public, err := seal.CreateFile(p.File)
	if errors.Is(err, fs.ErrExist) {
		return codec.InvalidArgument.Errorf("%s exists, and queued jobs may need its key; name another file", p.File)
	}
	if err != nil {
		return codec.InvalidArgument.Errorf("cannot write the key: %v", err)
	}
	return show(fc.out, &sealKey{File: p.File, PublicKey: public}, func(k *sealKey) string {
		return "on each runner: jobcar --seal_key " + k.File + " up\na session that only sends jobs needs just a file with the public key: " + k.PublicKey
	})
}
