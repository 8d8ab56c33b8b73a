package socket

import "golang.org/x/sys/unix"

func outstanding(fd int) int {
	n, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NWRITE) // it fails only for what is no socket
	return n
}
