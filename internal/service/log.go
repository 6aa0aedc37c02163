package service

import "os"

const maxLogBytes = 1 << 20

// boundedLog rotates a log at maxLogBytes, and keeps one old file. It copies and
// truncates rather than renames, because the file is also the process's stderr,
// where a panic is printed.
type boundedLog struct {
	file *os.File
	path string
}

func (l *boundedLog) Write(line []byte) (int, error) {
	if stat, err := l.file.Stat(); err == nil && stat.Size()+int64(len(line)) > maxLogBytes {
		if old, err := os.ReadFile(l.path); err == nil {
			_ = os.WriteFile(l.path+".1", old, 0o600) // on a full disk, lose the old lines rather than keep growing
		}
		if err := l.file.Truncate(0); err != nil {
			return 0, err
		}
	}
	return l.file.Write(line)
}
