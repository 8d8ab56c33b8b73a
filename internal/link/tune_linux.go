package link

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// hasBBR reports whether tune will have its way.
func hasBBR() bool {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return askForBBR(fd) == nil
}

func askForBBR(fd int) error {
	return unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "bbr")
}

// tune asks for BBR, which does not take a radio's random loss for congestion.
// Where the kernel lacks or forbids it, the system's default stays.
func tune(_, _ string, socket syscall.RawConn) error {
	return socket.Control(func(fd uintptr) { _ = askForBBR(int(fd)) })
}
