package notice

// Escape makes a job's output safe to show beside a notice: it can then imitate neither
// a notice nor a heading.
func Escape(text string) string { return escapeMarkers(text) }
