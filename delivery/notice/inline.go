package notice

// Inline returns a user's text on one line, where it cannot pass for a notice's own tags or headings.
func Inline(text string) string { return inline(text) }
