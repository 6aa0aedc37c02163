package service

import "os"

const maxLogBytes = 1 << 20

// boundedLog keeps a log and its one predecessor under maxLogBytes each. It
// copies and truncates, because the file is also the process's stderr, where a
// panic lands.
type boundedLog struct {
	file *os.File
	path string
}

func (l *boundedLog) Write(line []byte) (int, error) {
	if stat, err := l.file.Stat(); err == nil && stat.Size()+int64(len(line)) > maxLogBytes {
		if old, err := os.ReadFile(l.path); err == nil {
			_ = os.WriteFile(l.path+".1", old, 0o600) // on a full disk, better to lose it than to grow
		}
		if err := l.file.Truncate(0); err != nil {
			return 0, err
		}
	}
	return l.file.Write(line)
}
