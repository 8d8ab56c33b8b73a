package socket

import "golang.org/x/sys/unix"

func outstanding(fd int) int {
	n, _ := unix.IoctlGetInt(fd, unix.SIOCOUTQ) // it fails only for a socket that listens
	return n
}
