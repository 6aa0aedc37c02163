package home

// StreamDamage names the file, in the directory of a session or of the broker,
// that says what the streams were last found to have lost.
const StreamDamage = "streams.damaged"
