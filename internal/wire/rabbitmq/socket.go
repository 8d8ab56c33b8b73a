package rabbitmq

import (
	"bufio"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const gatherBytes = 64 << 10

// A socket can gather writes. The library makes one for each message, which costs both
// ends a system call and the broker a wake-up.
type socket struct {
	net.Conn
	silence atomic.Int64 // how long a Read may wait; zero is for ever

	mu        sync.Mutex
	gathering bool
	out       *bufio.Writer // nil until it is needed
}

// SetReadDeadline holds for every later Read, counted from its start. The library renews
// the deadline from the goroutine that sends heartbeats, which waits behind any write that
// a blocked broker does not read. It would then hang up on a broker that it still hears.
func (s *socket) SetReadDeadline(t time.Time) error {
	s.silence.Store(int64(max(time.Until(t), 0)))
	return s.Conn.SetReadDeadline(t)
}

func (s *socket) Read(b []byte) (int, error) {
	if silence := time.Duration(s.silence.Load()); silence > 0 {
		_ = s.Conn.SetReadDeadline(time.Now().Add(silence)) // if that fails, so does the read
	}
	return s.Conn.Read(b)
}

func (s *socket) Write(b []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gathering {
		return s.out.Write(b)
	}
	return s.Conn.Write(b)
}

// Gather holds small writes back until flush is called, so nothing may wait for the broker
// in between. If they cannot be written the connection ends.
func (c *Conn) Gather() (flush func()) {
	s := c.socket
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gathering = true
	if s.out == nil {
		s.out = bufio.NewWriterSize(s.Conn, gatherBytes)
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.gathering = false
		if err := s.out.Flush(); err != nil {
			s.Close()
		}
	}
}
