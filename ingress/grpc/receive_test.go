package grpc

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"sluice/buffer"
	"sluice/ingress"
	"sluice/ingress/ingresstest"
	"sluice/internal/access"
	"sluice/internal/broker"
	"sluice/internal/budget"
	"sluice/internal/config"
	"sluice/internal/message"
	wire "sluice/internal/wire/grpc"
	"sluice/tests/harness"
)

func TestLargeRequestsWaitForTheirLoginAndForMemory(t *testing.T) {
	site := ingresstest.New(t, buffer.Config{MaxSize: 64 << 20}, broker.Config{})
	client := serve(t, site, Config{MaxRequest: 1 << 20})

	const long, short = 30 * time.Second, 50 * time.Millisecond
	want := func(code codes.Code, within time.Duration, payload []byte) {
		t.Helper()
		for _, compressor := range []string{"identity", "gzip"} {
			ctx, cancel := context.WithTimeout(t.Context(), within)
			req := &wire.PublishRequest{Messages: []*wire.Message{{Topic: "a", Payload: payload}}}
			resp, err := client.Publish(ctx, req, grpc.UseCompressor(compressor))
			if cancel(); status.Code(err) != code || err == nil && resp.Stored != 1 {
				t.Errorf("%d bytes by %s: got %v and %v, want %v", len(payload), compressor, resp, err, code)
			}
		}
	}
	takeAll := func() (all *budget.Reservation) {
		t.Helper()
		harness.Eventually(t, "every call to give its memory back", func() bool { return site.Input.Budget().Used() == 0 })
		all = new(budget.Reservation)
		site.Input.Reserve(t.Context(), all, func(error) {})
		must(t, all.Grow(1<<30))
		return all
	}
	zeros, noise := make([]byte, 1<<20), make([]byte, 200<<10)
	_, _ = rand.Read(noise)

	all := takeAll()
	want(codes.OK, long, noise[:30<<10])
	want(codes.DeadlineExceeded, short, noise)
	want(codes.DeadlineExceeded, short, zeros[:200<<10])
	all.Release()
	want(codes.OK, long, noise)
	want(codes.OK, long, zeros[:200<<10])
	want(codes.ResourceExhausted, long, zeros)

	stream, err := client.PublishStream(t.Context())
	must(t, err)
	must(t, stream.Send(&wire.PublishRequest{Messages: []*wire.Message{{Topic: "a", Payload: noise}}}))
	_, err = stream.Recv()
	must(t, err)

	all = takeAll() // so every call has given its part back, the open one too
	defer all.Release()
	passwords := filepath.Join(t.TempDir(), "passwd")
	must(t, os.WriteFile(passwords, nil, 0o600))
	must(t, site.Input.Guard(&ingress.Endpoint{Auth: &access.Config{Passwords: config.Path(passwords)}}))
	want(codes.Unauthenticated, long, zeros)
}

func TestARequestOfManyEmptyPartsTakesLittleMemory(t *testing.T) {
	const size = 1 << 20
	site := ingresstest.New(t, buffer.Config{MaxSize: buffer.MinSize}, broker.Config{})
	client := serve(t, site, Config{})
	for name, encoded := range map[string][]byte{
		"messages": bytes.Repeat([]byte("\x0a\x00"), size/2),
		"headers":  protowire.AppendBytes([]byte{0x0a}, bytes.Repeat([]byte("\x22\x00"), size/2)),
	} {
		req := new(wire.PublishRequest)
		req.ProtoReflect().SetUnknown(encoded) // is sent as it is
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := client.Publish(t.Context(), req)
		runtime.ReadMemStats(&after)
		if taken := after.TotalAlloc - before.TotalAlloc; status.Code(err) != codes.InvalidArgument || taken > 16*size {
			t.Errorf("1 MiB of %s took %d MiB, and gave %v", name, taken>>20, err)
		}
	}
}

// A script is a call whose client has sent these bytes, and may compress by gzip.
type script struct {
	grpc.ServerTransportStream
	said    *bytes.Buffer
	largest int // of the reads
}

func (*script) RecvCompress() string { return "gzip" }

func (s *script) ReadMessageHeader(header []byte) error {
	_, err := io.ReadFull(s.said, header)
	return err
}

func (s *script) Read(size int) (mem.BufferSlice, error) {
	if s.largest = max(s.largest, size); size > s.said.Len() {
		return nil, io.ErrUnexpectedEOF
	}
	return mem.BufferSlice{mem.SliceBuffer(s.said.Next(size))}, nil
}

// nextRequest reads a request whole, by the libraries alone. It returns its size once
// expanded, or nil if it is malformed.
func nextRequest(said *bytes.Buffer) (*wire.PublishRequest, int) {
	header := said.Next(5)
	if len(header) < 5 || int64(binary.BigEndian.Uint32(header[1:])) > int64(said.Len()) {
		return nil, 0
	}
	data := said.Next(int(binary.BigEndian.Uint32(header[1:])))
	if header[0] != 0 {
		from, err := gzip.NewReader(bytes.NewReader(data))
		if err != nil {
			return nil, 0
		}
		if data, err = io.ReadAll(from); err != nil {
			return nil, 0
		}
	}
	req := new(wire.PublishRequest)
	if proto.Unmarshal(data, req) != nil {
		return nil, 0
	}
	return req, len(data)
}

// A request is taken only if the libraries read the same from it, and only within the
// limit and the budget.
func FuzzRequests(f *testing.F) {
	const limit = ingress.SmallPacket + 100
	framed := func(compressed byte, messages ...*wire.Message) []byte {
		data, err := proto.Marshal(&wire.PublishRequest{Messages: messages, Tag: 7})
		if err != nil {
			f.Fatal(err)
		}
		if compressed != 0 {
			var packed bytes.Buffer
			w := gzip.NewWriter(&packed)
			_, _ = w.Write(data) // to memory
			_ = w.Close()
			data = packed.Bytes()
		}
		return append(binary.BigEndian.AppendUint32([]byte{compressed}, uint32(len(data))), data...)
	}
	full := &wire.Message{Topic: "up/a", Payload: []byte("x"), Key: []byte{}, ReplyTo: "b", Headers: []*wire.Header{{Name: "sluice-id", Value: "1"}}}
	f.Add(slices.Concat(framed(0, full, full), framed(0), framed(1, full), framed(0, full)[:9]))
	f.Add(framed(0, full, &wire.Message{Topic: "up/#"}))
	f.Add([]byte("\x00\x00\x00\x00\x0b\x08\x05\x0a\x03\x0a\x01a\x1b\x1c\x10\x01")) // a number in the messages' place, and an unknown group
	f.Add([]byte("\x00\x00\x00\x00\x07\x0a\x03\x0a\x01a\x0a\x09"))
	f.Add([]byte("\x00\x7f\xff\xff\xff"))
	for _, size := range []int{ingress.SmallPacket, limit} {
		f.Add(framed(1, &wire.Message{Topic: "a", Payload: make([]byte, size)}))
	}
	s := &Server{input: ingresstest.New(f, buffer.Config{MaxSize: 64 << 20}, broker.Config{}).Input, maxRequest: limit}
	f.Fuzz(func(t *testing.T, said []byte) {
		call, again := &script{said: bytes.NewBuffer(said)}, bytes.NewBuffer(said)
		stream, err := s.input.Budget().Meter(nil, nil).Open(0, true, nil)
		must(t, err)
		defer stream.Close()
		ctx, fail := context.WithCancelCause(grpc.NewContextWithServerTransportStream(context.WithValue(t.Context(), streamKey{}, stream), call))
		defer fail(nil)
		for requests, p := s.receive(ctx, fail), s.input.Publisher(""); ; {
			var req *request
			select {
			case req = <-requests:
			case <-ctx.Done():
			}
			if req == nil {
				break
			}
			held := req.memory.Size()
			ack, err := s.submit(t.Context(), p, req, func(context.Context) (ingress.Receipt, error) { return ingress.Receipt{}, nil })
			want, size := nextRequest(again)
			if size > limit || size > held {
				t.Fatalf("a request of %d bytes was read; %d are reserved", size, held)
			}
			if err != nil {
				continue
			}
			if want == nil || ack.response.Tag != want.Tag || int(ack.response.Stored) != len(want.Messages) {
				t.Fatalf("the answer is %v to %v", ack.response, want)
			}
			for _, m := range want.Messages {
				if err := message.CheckTopic(m.Topic); err != nil {
					t.Fatalf("%v was taken: %v", m, err)
				}
			}
		}
		if call.largest > limit {
			t.Fatalf("%d bytes were waited for", call.largest)
		}
		if ctx.Err() == nil && again.Len() > 0 {
			t.Fatalf("the call ended well with %d bytes unread", again.Len())
		}
	})
}
