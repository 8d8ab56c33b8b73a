package socket

import (
	"errors"
	"io"
	"syscall"
)

// HungUp reports whether an error means that the peer closed or reset the connection. A
// timeout, an unreachable host and a connection that this side has closed do not.
func HungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}
