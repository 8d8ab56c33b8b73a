//go:build !small

package access

import (
	"context"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	wire "sluice/internal/wire/grpc"
)

// A small build has no gRPC.
func init() {
	protocols = append(protocols, protocol{"gRPC", "grpc", overGRPC, terms{
		"Unauthenticated", "Unauthenticated", "PermissionDenied", "ResourceExhausted", "PermissionDenied", "PermissionDenied", "Unauthenticated",
	}})
}

type grpcClient struct {
	ctx      context.Context
	gateway  wire.GatewayClient
	messages wire.Gateway_SubscribeClient
}

func overGRPC(t *testing.T, l login) (client, error) {
	transport := insecure.NewCredentials()
	if l.tls != nil {
		transport = credentials.NewTLS(l.tls)
	}
	conn, err := grpc.NewClient("passthrough:///"+l.addr, grpc.WithTransportCredentials(transport), grpc.WithNoProxy())
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(func() { cancel(); _ = conn.Close() })
	ctx = metadata.AppendToOutgoingContext(ctx, "client-id", l.name, "authorization", l.header().Get("Authorization"))
	c := &grpcClient{ctx: ctx, gateway: wire.NewGatewayClient(conn)}
	return c, c.subscribe("lobby")
}

func (c *grpcClient) publish(topic, replyTo string) error {
	_, err := c.gateway.Publish(c.ctx, &wire.PublishRequest{Messages: []*wire.Message{{Topic: topic, ReplyTo: replyTo}}})
	return err
}

func (c *grpcClient) subscribe(filter string) (err error) {
	if c.messages, err = c.gateway.Subscribe(c.ctx, &wire.SubscribeRequest{Filter: filter}); err != nil {
		return err
	}
	if header, _ := c.messages.Header(); header == nil { // Recv has the error
		_, err = c.messages.Recv()
	}
	return err
}

func (c *grpcClient) next() (string, error) {
	m, err := c.messages.Recv()
	return m.GetTopic(), err
}
