package nofollow

import "golang.org/x/sys/unix"

// searchOnly opens a folder in order to look up a name in it.
const searchOnly = unix.O_RDONLY | unix.O_DIRECTORY
