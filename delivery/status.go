package delivery

// Consumed reports whether the job's result has been consumed.
func (in *Inbox) Consumed(jobID string) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.index.isConsumed(jobID)
}

// HasArrived reports whether the job's result is pending, a dead letter, or consumed.
func (in *Inbox) HasArrived(jobID string) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	_, dead := in.index.deadLetters[jobID]
	return dead || in.index.pending[jobID] != nil || in.index.isConsumed(jobID)
}

// Pending returns how many items the current conversation has not consumed, and
// how many of those are messages from other sessions.
func (in *Inbox) Pending() (all, messages int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.index.countDeliverable(nowMS())
}

// Backlog returns the size of everything that the session has not consumed,
// including dead letters, and the number of dead letters.
func (in *Inbox) Backlog() (bytes, deadLetters int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.index.backlogBytes, len(in.index.deadLetters)
}
