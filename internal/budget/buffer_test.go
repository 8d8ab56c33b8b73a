package budget

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"
)

func tcpPair(t *testing.T) (client, server net.Conn) {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer l.Close()
	client, err = net.Dial("tcp", l.Addr().String())
	must(t, err)
	server, err = l.Accept()
	must(t, err)
	t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	return client, server
}

func TestABufferIsAlwaysPaidFor(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var sizes []int
	var stream []byte
	for i := range 200 {
		sizes = append(sizes, 1+random.IntN(400_000>>random.IntN(14)))
		stream = append(stream, bytes.Repeat([]byte{byte(i)}, sizes[i])...)
	}
	for _, budget := range []int64{16, 64 * mib} {
		for _, declared := range []bool{true, false} {
			client, server := tcpPair(t)
			go func() { _, _ = client.Write(stream) }()
			for _, src := range []io.Reader{server, bytes.NewReader(stream)} {
				b := New(budget)
				var r Reservation
				var in Buffer
				b.Init(t.Context(), &r, nil)
				in.Charge(&r)
				for i, size := range sizes {
					for len(in.Bytes()) < size {
						need := 0
						if declared {
							need = size
						}
						must(t, in.Fill(src, need))
						if in.Cap() > max(Allowance, int(b.Used())) {
							t.Fatalf("the array has %d bytes, and %d are paid for", in.Cap(), b.Used())
						}
					}
					if bytes.Count(in.Bytes()[:size], []byte{byte(i)}) != size {
						t.Fatalf("message %d is damaged", i)
					}
					in.Take(size)
				}
				in.Release()
				wantEmpty(t, b)
			}
		}
	}
}

func TestAWaitingBufferKeepsOnlyItsUnfinishedMessage(t *testing.T) {
	client, server := tcpPair(t)
	b := New(64 * mib)
	var r Reservation
	var in Buffer
	b.Init(t.Context(), &r, nil)
	in.Charge(&r)
	for size, want := range map[int]int64{100: 0, 10_000: 16 << 10} {
		_, err := client.Write(make([]byte, size))
		must(t, errors.Join(err, server.SetReadDeadline(time.Time{})))
		for len(in.Bytes()) < size {
			must(t, in.Fill(server, size+1))
		}
		// A deadline that has passed fails a read before it is tried, so try until one is.
		for wait := time.Millisecond; in.Cap() > max(Allowance, int(want)); wait *= 2 {
			must(t, server.SetReadDeadline(time.Now().Add(wait)))
			if err := in.Fill(server, size+1); !errors.Is(err, os.ErrDeadlineExceeded) || wait > time.Second*10 {
				t.Fatalf("the array has %d bytes after %v", in.Cap(), err)
			}
		}
		if b.Used() != want {
			t.Errorf("%d bytes wait, and %d are paid for; want %d", size, b.Used(), want)
		}
		in.Take(size)
	}
}

func TestAReadTakesRoomForAboutAsMuchAsCame(t *testing.T) {
	client, server := tcpPair(t)
	b := New(64 * mib)
	var r Reservation
	var in Buffer
	b.Init(t.Context(), &r, nil)
	in.Charge(&r)
	for _, step := range []struct{ sent, room int }{
		{64, smallestArray}, {64, smallestArray}, {3000, readSize}, {64, 8 << 10}, {64, smallestArray},
	} {
		_, err := client.Write(make([]byte, step.sent)) // on loopback so few arrive together
		must(t, errors.Join(err, in.Fill(server, 0)))
		if len(in.Bytes()) != step.sent || in.Cap() != step.room {
			t.Fatalf("of %d bytes, %d were read into an array of %d; want %d", step.sent, len(in.Bytes()), in.Cap(), step.room)
		}
		in.Take(step.sent)
	}
	if b.Used() != 0 {
		t.Errorf("%d bytes are still lent", b.Used())
	}
}
