package service

import (
	"os"

	"github.com/jobcar/jobcar/codec"
)

// withShortName calls use with a short path to dir, which is a temporary symbolic link.
func withShortName(dir string, use func(short string) error) error {
	link := "/tmp/jobcar-" + codec.RandomToken()
	if err := os.Symlink(dir, link); err != nil {
		return err
	}
	defer func() { _ = os.Remove(link) }()
	return use(link)
}
