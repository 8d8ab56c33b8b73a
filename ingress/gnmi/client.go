package gnmi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	pb "github.com/openconfig/gnmi/proto/gnmi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// maxReply is the size of the largest message from a target.
const maxReply = 16 << 20

// A client is one connection to a target.
type client struct {
	config *Config
	conn   *grpc.ClientConn
}

// dial returns once the target has answered.
func dial(ctx context.Context, cfg *Config, target string) (*client, error) {
	secure, err := cfg.TLS.Client()
	if err != nil {
		return nil, err
	}
	transport := insecure.NewCredentials()
	if secure != nil {
		transport = credentials.NewTLS(secure)
	}
	conn, err := grpc.NewClient("passthrough:///"+address(target), grpc.WithTransportCredentials(transport), grpc.WithDisableRetry(),
		grpc.WithUserAgent("sluice"), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReply)))
	if err != nil {
		return nil, err
	}
	c := &client{cfg, conn}
	if err := c.probe(ctx); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *client) close() { _ = c.conn.Close() }

func (c *client) withLogin(ctx context.Context) context.Context {
	if c.config.Username == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, "username", c.config.Username, "password", c.config.Password.Reveal())
}

// probe makes sure that the target answers, if only to refuse. HTTP/2's pings would not do: by
// default a gRPC server hangs up on a client that sends them more often than every five minutes.
func (c *client) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, c.config.timeout())
	defer cancel()
	_, err := pb.NewGNMIClient(c.conn).Capabilities(c.withLogin(ctx), new(pb.CapabilityRequest))
	switch status.Code(err) {
	case codes.DeadlineExceeded:
		return fmt.Errorf("no answer within %v", c.config.timeout())
	case codes.Unavailable, codes.Canceled:
		return explain(err)
	}
	return nil
}

// subscribe returns a stream that lasts as long as its context.
func (c *client) subscribe(ctx context.Context, request *pb.SubscribeRequest) (pb.GNMI_SubscribeClient, error) {
	stream, err := pb.NewGNMIClient(c.conn).Subscribe(c.withLogin(ctx))
	if err != nil {
		return nil, explain(err)
	}
	if err := stream.Send(request); err != nil && !errors.Is(err, io.EOF) { // after EOF, Recv has the cause
		return nil, explain(err)
	}
	return stream, nil
}

var errEnded = errors.New("the target ended the subscription")

// receive returns the next response, which is a notification or the end of the first values.
func receive(stream pb.GNMI_SubscribeClient) (*pb.SubscribeResponse, error) {
	response, err := stream.Recv()
	if err != nil {
		return nil, explain(err)
	}
	if fault := response.GetError(); fault != nil { //nolint:staticcheck // older targets still send it
		return nil, fmt.Errorf("the target answers %.300q", fault.GetMessage())
	}
	return response, nil
}

func explain(err error) error {
	s := status.Convert(err)
	text := fmt.Sprintf("%v: %.300s", s.Code(), s.Message())
	switch {
	case errors.Is(err, io.EOF):
		return errEnded
	case s.Code() == codes.Unauthenticated || s.Code() == codes.PermissionDenied:
		text += "; check the username and password, and what they may read"
	case s.Code() == codes.InvalidArgument || s.Code() == codes.Unimplemented || s.Code() == codes.NotFound:
		text += "; check that the target has these paths, modes and encoding"
	case strings.Contains(s.Message(), "server preface"):
		text += "; its answer is not gRPC, so check the port and tls"
	}
	return errors.New(text)
}
