package grpc

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
	"google.golang.org/protobuf/proto"

	"sluice/ingress"
	"sluice/internal/budget"
)

// prefixSize is that of the flag and the length before each request.
const prefixSize = 5

type (
	streamKey struct{}
	endKey    struct{}
)

// openCall makes each call a stream of its connection's meter, or refuses it, before the
// library starts a goroutine for it.
func openCall(input *ingress.Input) tap.ServerInHandle {
	return func(ctx context.Context, call *tap.Info) (context.Context, error) {
		const entrySize = 48
		headers := len(call.FullMethodName)
		for name, values := range call.Header {
			for _, value := range values {
				headers += entrySize + len(name) + len(value)
			}
		}
		caller, _ := peer.FromContext(ctx)
		ctx, end := context.WithCancelCause(ctx)
		stream, err := caller.AuthInfo.(connInfo).meter.Open(headers, true, end)
		if err != nil {
			end(err)
			input.Refused(err, "address", caller.Addr.String())
			return ctx, status.Error(codes.Unavailable, err.Error())
		}
		context.AfterFunc(ctx, stream.Close)
		return context.WithValue(context.WithValue(ctx, endKey{}, end), streamKey{}, stream), nil
	}
}

func meterOf(call context.Context) *budget.Stream { return call.Value(streamKey{}).(*budget.Stream) }

// endCall interrupts a call even in a send that its client does not read.
func endCall(call context.Context, cause error) {
	call.Value(endKey{}).(context.CancelCauseFunc)(cause)
}

// meterRequests tells the meter of the requests that the library reads, which are all
// but publishes.
func meterRequests(service any, stream grpc.ServerStream, call *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	return handle(service, meteredStream{stream, call.IsClientStream})
}

type meteredStream struct {
	grpc.ServerStream
	many bool // more than one request may come; otherwise RecvMsg makes sure that none does
}

func (s meteredStream) RecvMsg(request any) error {
	if err := s.ServerStream.RecvMsg(request); err != nil {
		return err
	}
	meterOf(s.Context()).EndRead(prefixSize+proto.Size(request.(proto.Message)), s.many)
	return nil
}
