package home

// Shown returns the file that says how much of the job's output a model has seen.
func (j Job) Shown() string { return j.KeptDir() + ".shown" }
