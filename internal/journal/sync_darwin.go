package journal

import "os"

// syncData uses File.Sync, which calls F_FULLFSYNC. Nothing less reaches the disk on macOS.
func syncData(f *os.File) error { return f.Sync() }
