package grpc

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"sluice/internal/budget"
	wire "sluice/internal/wire/grpc"
)

// A transportStream is what the library's RecvMsg reads from. RecvMsg takes in a whole
// request before it tells the size, so publishes are read from here, where one can
// wait for the memory budget while flow control holds back its body.
type transportStream interface {
	ReadMessageHeader(header []byte) error
	Read(size int) (mem.BufferSlice, error)
	RecvCompress() string
}

// A request holds its part of the budget until whoever takes it has submitted it.
type request struct {
	messages iter.Seq[[]byte]
	response *wire.PublishResponse
	body     budget.Bytes
	memory   budget.Reservation
}

func (r *request) release() {
	r.body.Free()
	r.memory.Release()
}

// receive gives a call's requests, and closes the channel after the last. Only the
// call's return interrupts a read, so it has a goroutine of its own.
func (s *Server) receive(ctx context.Context, fail context.CancelCauseFunc) <-chan *request {
	requests := make(chan *request)
	stream, ok := grpc.ServerTransportStreamFromContext(ctx).(transportStream)
	if !ok {
		fail(status.Error(codes.Internal, "this build's gRPC library does not give a request's size"))
		return requests
	}
	in := &bodyReader{stream: stream, meter: meterOf(ctx)}
	evict := func(err error) {
		s.input.Refused(err)
		fail(err)
	}
	go func() {
		for {
			compressed, err := in.next()
			if errors.Is(err, io.EOF) {
				close(requests)
				return
			} else if err != nil {
				fail(err)
				return
			}
			req := new(request)
			s.input.Reserve(ctx, &req.memory, evict)
			if err := s.read(req, in, compressed); err != nil {
				req.release()
				fail(err)
				return
			}
			select {
			case requests <- req:
			case <-ctx.Done():
				req.release()
				return
			}
		}
	}()
	return requests
}

// A bodyReader reads one request after another from a call.
type bodyReader struct {
	stream transportStream
	meter  *budget.Stream
	prefix [prefixSize]byte
	left   int64 // of the request in hand
}

// next starts on a request, or gives io.EOF after the last.
func (b *bodyReader) next() (compressed bool, err error) {
	b.meter.BeginRead(0)
	err = b.stream.ReadMessageHeader(b.prefix[:])
	b.meter.EndRead(prefixSize, err == nil)
	b.left = int64(binary.BigEndian.Uint32(b.prefix[1:]))
	return b.prefix[0] != 0, err
}

// Read takes a piece at a time, so that the budget sees a slow sender's headway.
func (b *bodyReader) Read(p []byte) (int, error) {
	const piece = 64 << 10
	size := int(min(b.left, int64(len(p)), piece))
	b.meter.BeginRead(size)
	parts, err := b.stream.Read(size)
	b.meter.EndRead(size, true)
	if err != nil {
		return 0, fmt.Errorf("the request was cut short: %w", err)
	}
	parts.CopyTo(p)
	parts.Free()
	b.left -= int64(size)
	if b.left == 0 {
		return size, io.EOF
	}
	return size, nil
}

func (s *Server) read(req *request, in *bodyReader, compressed bool) (err error) {
	if in.left > s.maxRequest {
		return s.tooLarge()
	}
	req.body, err = req.memory.ReadAll(in, int(in.left), int(s.maxRequest))
	if err == nil && compressed {
		err = s.expand(req, in.stream.RecvCompress())
	}
	if err != nil {
		return err
	}
	req.response, req.messages, err = wire.ReadRequest(req.body.Data())
	return s.malformed(err)
}

func (s *Server) expand(req *request, method string) error {
	const decoderState = 48 << 10
	compressor := encoding.GetCompressor(method)
	if compressor == nil {
		return s.malformed(errors.New("it is compressed, and the call has no grpc-encoding"))
	}
	packed := req.body
	req.body = budget.Bytes{}
	defer packed.Free()
	spent := req.memory.Size() + decoderState
	if err := req.memory.Grow(decoderState); err != nil {
		return err
	}
	plain, err := compressor.Decompress(bytes.NewReader(packed.Data()))
	if err != nil {
		return s.malformed(err)
	}
	if pooled, ok := plain.(io.Closer); ok {
		defer pooled.Close()
	}
	req.body, err = req.memory.Unpack(plain, int(s.maxRequest))
	switch {
	case errors.Is(err, budget.ErrTooLarge):
		return s.tooLarge()
	case err != nil:
		return s.malformed(err) // if the wait for memory ended, the call has its own cause already
	}
	return req.memory.Grow(-spent)
}

func (s *Server) tooLarge() error {
	err := fmt.Errorf("a request has at most %d bytes; send several, or raise max_request", s.maxRequest)
	s.input.Refused(err)
	return status.Error(codes.ResourceExhausted, err.Error())
}

// malformed returns nil if there is no cause.
func (s *Server) malformed(cause error) error {
	if cause == nil {
		return nil
	}
	s.input.Refused(cause)
	return status.Errorf(codes.InvalidArgument, "this is not a PublishRequest: %v", cause)
}
