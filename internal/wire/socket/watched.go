package socket

import (
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
)

// A Watched connection remembers how its peer left. TCP resets a connection that is closed
// with bytes unread, so a peer that closes without a reset has read all that had reached it.
type Watched struct {
	net.Conn

	mu          sync.Mutex
	closed      bool // the peer has sent its FIN
	reset       bool
	hungUp      bool
	outstanding int // at the FIN
}

func (w *Watched) Read(p []byte) (int, error) {
	n, err := w.Conn.Read(p)
	w.note(err)
	return n, err
}

func (w *Watched) Write(p []byte) (int, error) {
	n, err := w.Conn.Write(p)
	w.note(err)
	return n, err
}

// note sees the errors of both directions, since only the first to meet a reset is told of it.
func (w *Watched) note(err error) {
	if err == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if errors.Is(err, io.EOF) && !w.closed {
		w.closed, w.outstanding = true, w.Outstanding()
	}
	w.reset = w.reset || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.ETIMEDOUT)
	w.hungUp = w.hungUp || HungUp(err)
}

// HungUp reports whether a read or a write has found that the peer hung up. It is for a library
// that turns the errors of its connection into text.
func (w *Watched) HungUp() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.hungUp
}

// CloseWrite ends the sending half, if the connection has halves.
func (w *Watched) CloseWrite() error {
	if half, ok := w.tcp().(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}

// tcp returns the connection under a PROXY header's reader.
func (w *Watched) tcp() net.Conn {
	if proxied, ok := w.Conn.(interface{ Raw() net.Conn }); ok {
		return proxied.Raw()
	}
	return w.Conn
}

// Outstanding returns how many written bytes have not reached the peer's machine.
func (w *Watched) Outstanding() (n int) {
	if raw := Raw(w.tcp()); raw != nil {
		_ = raw.Control(func(fd uintptr) { n = outstanding(int(fd)) }) // a closed socket has none
	}
	return n
}

// Left reports whether the peer has closed cleanly, and how many of the last bytes
// written had not reached it by then.
func (w *Watched) Left() (cleanly bool, outstanding int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.closed && !w.reset, w.outstanding
}
