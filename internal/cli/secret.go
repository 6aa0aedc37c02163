package cli

import (
	"errors"
	"os"
	"strings"
)

// secretValue sets a parameter's entry from NAME=value, or from this process's variable
// NAME. That keeps the value out of the command line, which other users can see.
type secretValue struct{ paramValue }

func (v secretValue) Set(text string) error {
	if !strings.Contains(text, "=") {
		value, set := os.LookupEnv(text)
		if !set {
			return errors.New("no such variable is exported here; export it, or give NAME=value")
		}
		text += "=" + value
	}
	return v.paramValue.Set(text)
}
