package link

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"unicode"

	"sluice/internal/message"
)

// A script is the other end of a stream. It says what it has to, whatever it is told.
type script struct {
	io.Reader
	told func([]byte) // may be nil
}

func (s script) Write(b []byte) (int, error) {
	if s.told != nil {
		s.told(b)
	}
	return len(b), nil
}

func (script) Close() error { return nil }

// FuzzFrames says the same bytes to a link that is up, to a hub and to an edge that dials.
func FuzzFrames(f *testing.F) {
	for _, n := range []int{0, 1, 40} {
		f.Add(frame(kindBatch, must(readings(n).pack(spoken.Max))))
	}
	cursor := message.Cursor{{Run: 7, Place: 300}}
	ping, resume := frame(kindPing, Report{5, 6}.append(nil)), frame(kindResume, cursor.Append(nil))
	for _, frames := range [][][]byte{
		{ping, frame(kindPong, nil), frame(kindStored, []byte{1}), frame(kindStored, []byte{3}), closeFrame(errors.New("bye\n\x1b[2J\xff"))},
		{frame(kindStored, []byte{2}), frame(kindStored, []byte{1})},
		{frame(kindStored, []byte{4})},
		{frame(kindStored, nil)},
		{frame(kindWant, []byte("\x80\x80\x04\x00\x80\x80\x08")), frame(kindWant, []byte{1, 2, 3})},
		{frame(kindWindow, []byte("\x80\x80\x08"))},
		{frame(kindPing, make([]byte, 15))},
		{frame(kindRequest, []byte("\x01\x04echobody")), frame(kindCancel, []byte{1}), frame(kindReply, []byte{1, 0})},
		{frame(kindDelivered, cursor.Append([]byte{2})), frame(kindDelivered, cursor.Append([]byte{3}))},
		{jsonFrame(kindHello, hello{span{1, 9}, Hello{"plant", "up", 7, "1.0", 1 << 62, 1, true, true, true, 1, true}})},
		{jsonFrame(kindHello, hello{spoken, Hello{Site: "other\n"}})},
		{jsonFrame(kindHello, hello{span{8, 9}, Hello{Site: "plant"}})},
		{joinFrame(message.Bulk, "guess")},
		{jsonFrame(kindWelcome, welcome{1, "hub", "token"}), resume, resume, resume},
		{jsonFrame(kindWelcome, welcome{9, "hub", "token"}), resume, resume, resume},
		{jsonFrame(kindWelcome, welcome{1, "hub", "token"}), resume, resume, ping},
	} {
		f.Add(slices.Concat(frames...))
	}
	f.Fuzz(func(t *testing.T, said []byte) {
		for _, err := range []error{sayToALink(t, said), sayToAHub(t, said), sayToAnEdge(t, said)} {
			if err != nil && strings.ContainsFunc(err.Error(), func(r rune) bool { return !unicode.IsPrint(r) }) {
				t.Fatalf("the error is not fit for a terminal: %q", err)
			}
		}
	})
}

// sayToALink checks that a frame is taken only if it is whole, and does what it says.
func sayToALink(t *testing.T, said []byte) error {
	const sent = 3
	c := newConn(Peer{Version: spoken.Max}, [message.Lanes]io.ReadWriteCloser{}, nil)
	defer c.workers.Wait()
	s := c.lanes[message.Urgent]
	s.writing = true // so answers stay in their slots
	for range sent {
		s.sent.add(1, 1)
	}
	for frames := (frameReader{Reader: bytes.NewReader(said)}); ; {
		k, body, err := frames.next(maxFrame)
		if err != nil {
			return err
		}
		if k == kindBatch {
			b, err := unpack(body, spoken.Max)
			if err != nil {
				return err
			}
			if again, err := unpack(must(b.pack(spoken.Max)), spoken.Max); err != nil || len(again.Items) != len(b.Items) {
				t.Fatalf("what was read cannot be sent on: %v", err)
			}
			continue
		}
		s.control[slotPong] = nil
		if err := s.handle(k, body); err != nil {
			return err
		}
		ok := k == kindPong
		switch number, n := binary.Uvarint(body); k {
		case kindStored:
			ok = n > 0 && s.sent.done == number && s.sent.bytes == sent-int(number)
		case kindPing:
			ok = bytes.HasPrefix(body, c.Stats().append(nil)) && s.control[slotPong] != nil
		case kindDelivered:
			got, _ := c.Progress(message.Lane(number))
			ok = slices.Equal(got.Delivered, must(message.ParseCursor(body[n:])))
		case kindHanded:
			got, _ := c.Progress(message.Lane(number))
			ok = slices.Equal(got.Handed, must(message.ParseCursor(body[n:])))
		case kindRequest:
			small, large := s.unwrittenReplies()
			ok = n > 0 && large <= maxOpenRequests && small+large <= maxOpenRequests+maxOpenFlushes
		case kindWant:
			ok = number >= baseWindow && number <= maxWindow
		case kindCancel:
			ok = true
		}
		if !ok || len(body) > maxControl && k != kindRequest {
			t.Fatalf("a frame of kind %d was taken, and is malformed or was not obeyed: %q", k, body)
		}
	}
}

// sayToAHub checks that an edge links only under its certificate's name, and within bounds.
func sayToAHub(t *testing.T, said []byte) error {
	l := &Listener{site: "hub", joining: map[string]chan<- joined{}}
	chain := []*x509.Certificate{{Subject: pkix.Name{CommonName: "plant"}}}
	state := tls.ConnectionState{PeerCertificates: chain, VerifiedChains: [][]*x509.Certificate{chain}}
	join := func(told []byte) {
		var w welcome
		if err := json.Unmarshal(must(expect(bytes.NewReader(told), kindWelcome)), &w); err != nil {
			t.Fatal(err)
		}
		for lane := message.Urgent + 1; lane < message.Lanes; lane++ {
			if _, err := l.greet(t.Context(), script{Reader: bytes.NewReader(joinFrame(lane, w.Token))}, Peer{}, state); err != nil {
				t.Fatalf("lane %d of a welcomed edge cannot join: %v", lane, err)
			}
		}
	}
	c, err := l.greet(t.Context(), script{bytes.NewReader(said), join}, Peer{}, state)
	switch {
	case len(l.joining) > 0:
		t.Fatal("the token outlives the handshake")
	case err != nil:
	case c == nil:
		t.Fatal("a stream joined with no token")
	case c.Site != "plant" || c.Version < spoken.Min || c.Version > spoken.Max:
		t.Fatalf("%q is linked at version %d", c.Site, c.Version)
	case c.timeout() < MinTimeout || c.timeout() > MaxTimeout || c.pacer.rate != 0 && c.pacer.rate < MinBandwidth:
		t.Fatalf("the timeout is %v, and the bandwidth %d", c.timeout(), c.pacer.rate)
	}
	return err
}

// sayToAnEdge checks that it links only at a version that it offered, and once each
// lane has been told where to resume. The lanes read one script in turn.
func sayToAnEdge(t *testing.T, said []byte) error {
	wire := script{Reader: bytes.NewReader(said)}
	c, err := new(Dialer).greet(t.Context(), "hub", path{TCP, wire, func(context.Context) (io.ReadWriteCloser, error) { return wire, nil }})
	if err != nil {
		return err
	}
	if c.Version < spoken.Min || c.Version > spoken.Max {
		t.Fatalf("linked at version %d", c.Version)
	}
	again := bytes.NewReader(said)
	must(expect(again, kindWelcome))
	for lane := range message.Lanes {
		if want := must(message.ParseCursor(must(expect(again, kindResume)))); !slices.Equal(c.Stored(lane), want) {
			t.Fatalf("lane %d resumes at %v, want %v", lane, c.Stored(lane), want)
		}
	}
	return nil
}
