package codec

// Patch sums up what a job has changed in its checkout. The pointer patch://ID has the diff.
type Patch struct {
	Files      int `json:"files"`
	Insertions int `json:"insertions"`
	Deletions  int `json:"deletions"`
}

// ApplyReply says which files a job's patch has changed, from the top of the working tree.
type ApplyReply struct {
	JobID string   `json:"job_id"`
	Files []string `json:"files"`
}
