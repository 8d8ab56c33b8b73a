// Package socket reads and writes a TCP connection without ever waiting for it.
//
// That lets an idle connection hold no buffer, and one goroutine answer many
// connections without being at the mercy of the slowest.
package socket

import (
	"errors"
	"io"
	"os"
	"syscall"
)

// ErrWouldBlock is the error of reading a socket that has nothing yet.
var ErrWouldBlock error = syscall.EAGAIN

// Raw returns the socket under a plain TCP connection, and nil for a stream that hides
// its socket, as one with TLS or a PROXY header does.
func Raw(stream any) syscall.RawConn {
	if tcp, ok := stream.(syscall.Conn); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			return raw
		}
	}
	return nil
}

// Read takes what the socket has. It returns bytes or an error, never both.
func Read(fd uintptr, b []byte) (int, error) {
	for {
		switch n, err := read(fd, b); {
		case n > 0:
			return n, nil
		case err == nil:
			return 0, io.EOF
		case errors.Is(err, syscall.EAGAIN):
			return 0, ErrWouldBlock
		case !errors.Is(err, syscall.EINTR):
			return 0, os.NewSyscallError("read", err)
		}
	}
}

// Write returns how much of b the socket took at once. An ordinary write of the
// rest then waits for room, or says what is wrong.
func Write(fd uintptr, b []byte) int {
	n, _ := write(fd, b)
	return max(n, 0)
}
