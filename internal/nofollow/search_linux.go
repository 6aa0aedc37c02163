package nofollow

import "golang.org/x/sys/unix"

// searchOnly opens a folder in order to look up a name in it.
const searchOnly = unix.O_PATH | unix.O_DIRECTORY
