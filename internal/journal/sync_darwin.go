package journal

import "os"

// Only F_FULLFSYNC, which Sync uses, reaches the disk on macOS.
func syncData(f *os.File) error { return f.Sync() }
