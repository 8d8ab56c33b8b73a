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

	"sluice/ingress"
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
	memory   ingress.Reservation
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
	go func() {
		for {
			var header [5]byte // whether it is compressed, and its size
			if err := stream.ReadMessageHeader(header[:]); errors.Is(err, io.EOF) {
				close(requests)
				return
			} else if err != nil {
				fail(err)
				return
			}
			req := new(request)
			reserve := func(size int64) error { return s.input.Reserve(ctx, &req.memory, size, fail) }
			data, err := s.readBody(stream, header[0] != 0, int64(binary.BigEndian.Uint32(header[1:])), reserve)
			if err == nil {
				req.response, req.messages, err = wire.ReadRequest(data)
				err = s.malformed(err)
			}
			if err != nil {
				fail(err)
			} else {
				select {
				case requests <- req:
					continue
				case <-ctx.Done():
				}
			}
			req.memory.Release()
			return
		}
	}()
	return requests
}

// readBody reserves at most once, as one who holds memory must not wait for more. So
// a compressed request that is not small takes room for the largest.
func (s *Server) readBody(stream transportStream, compressed bool, size int64, reserve func(int64) error) ([]byte, error) {
	need := size
	if size > s.maxRequest {
		return nil, s.tooLarge()
	} else if compressed && size > ingress.SmallPacket {
		need = s.maxRequest
	}
	if err := reserve(need); err != nil {
		return nil, err
	}
	parts, err := stream.Read(int(size))
	if err != nil {
		return nil, fmt.Errorf("the request was cut short: %w", err)
	}
	data := parts.Materialize()
	parts.Free()
	if compressed {
		return s.expand(stream.RecvCompress(), data, reserve)
	}
	return data, nil
}

func (s *Server) expand(method string, data []byte, reserve func(int64) error) ([]byte, error) {
	compressor := encoding.GetCompressor(method)
	if compressor == nil {
		return nil, s.malformed(errors.New("it is compressed, and the call has no grpc-encoding"))
	}
	from, err := compressor.Decompress(bytes.NewReader(data))
	if err != nil {
		return nil, s.malformed(err)
	}
	if pooled, ok := from.(io.Closer); ok {
		defer pooled.Close()
	}
	var out bytes.Buffer
	for _, limit := range [...]int64{min(ingress.SmallPacket, s.maxRequest), s.maxRequest} {
		if err := reserve(limit); err != nil {
			return nil, err
		}
		if _, err := out.ReadFrom(io.LimitReader(from, limit+1-int64(out.Len()))); err != nil || int64(out.Len()) <= limit {
			return out.Bytes(), s.malformed(err)
		}
	}
	return nil, s.tooLarge()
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
