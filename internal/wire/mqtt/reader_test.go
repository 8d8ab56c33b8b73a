package mqtt

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"testing/iotest"
	"time"
)

func tcpPair(t *testing.T) (client, server net.Conn) {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	if client, err = net.Dial("tcp", l.Addr().String()); err != nil {
		t.Fatal(err)
	}
	if server, err = l.Accept(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	return client, server
}

// readAll returns the packets read, written out again, and the error that ended them.
func readAll(r *Reader) (b []byte, err error) {
	for {
		f, err := r.Read()
		if err != nil {
			return b, err
		}
		b = f.Append(b)
	}
}

func TestReaderFindsPacketsHoweverTheyArrive(t *testing.T) {
	var stream []byte
	for i, size := range []int{0, 1, 127, 128, 510, 16383, 16384, 3, 64 << 10, 300_000, 5} {
		stream = Frame{0x30, bytes.Repeat([]byte{byte(i)}, size)}.Append(stream)
	}
	client, server := tcpPair(t)
	go func() {
		_, _ = client.Write(stream)
		_ = client.Close()
	}()
	for name, src := range map[string]io.Reader{
		"at once": bytes.NewReader(stream), "by bytes": iotest.OneByteReader(bytes.NewReader(stream)),
		"with the end": iotest.DataErrReader(bytes.NewReader(stream)), "by TCP": server,
	} {
		if got, err := readAll(NewReader(src, DefaultMaxPacket)); !errors.Is(err, io.EOF) || !bytes.Equal(got, stream) {
			t.Errorf("%s: read %d of %d bytes, then %v", name, len(got), len(stream), err)
		}
	}
}

func TestReaderRefusesOnSeeingTheLength(t *testing.T) {
	for stream, want := range map[string]Reason{"\x30\x63": PacketTooLarge, "\x30\x80\x80\x80\x80": MalformedPacket} {
		_, err := NewReader(bytes.NewBufferString(stream), 100).Read()
		if e, ok := errors.AsType[*Error](err); !ok || e.Reason != want {
			t.Errorf("%x: got %v, want %v", stream, err, want)
		}
	}
	if _, err := NewReader(bytes.NewBufferString("\x30\x62"), 100).Read(); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a packet at the limit, cut short: %v", err)
	}
}

func TestAWaitingReaderHoldsOnlyWhatHasArrived(t *testing.T) {
	client, server := tcpPair(t)
	r := NewReader(server, DefaultMaxPacket)
	held := func(send string) int {
		_ = server.SetReadDeadline(time.Time{})
		if _, err := io.WriteString(client, send); err != nil || r.Fill() != nil {
			t.Fatal("could not send")
		}
		_ = server.SetReadDeadline(time.Now().Add(300 * time.Millisecond))
		if _, err := readAll(r); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal(err)
		}
		return r.Buffer.Cap()
	}
	if n := held("\xc0\x00"); n != 0 {
		t.Errorf("holds %d bytes between packets", n)
	}
	if n := held("\x30\xf0\xff\xff\x01abc"); n > 512 {
		t.Errorf("holds %d bytes for the first 8 of a large packet", n)
	}
}

func FuzzReader(f *testing.F) {
	f.Add([]byte("\xc0\x00\x30\x03\x00\x01a\x30\x80\x00\x30\xff\xff\xff\x7f"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		a, errA := readAll(NewReader(bytes.NewReader(stream), 1000))
		b, errB := readAll(NewReader(iotest.OneByteReader(bytes.NewReader(stream)), 1000))
		if !bytes.Equal(a, b) || errA.Error() != errB.Error() {
			t.Fatalf("at once %x, %v; by bytes %x, %v", a, errA, b, errB)
		}
	})
}
