package store

import (
	"github.com/jobcar/jobcar/internal/job"
)

// Script is job.Script.
func Script(command string, args []string) string { return job.Script(command, args) }
