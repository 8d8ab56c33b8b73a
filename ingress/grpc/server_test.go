package grpc

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"sluice/buffer"
	"sluice/ingress"
	"sluice/ingress/ingresstest"
	"sluice/internal/broker"
	wire "sluice/internal/wire/grpc"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func listen(t *testing.T, site *ingresstest.Site, cfg Config) *Server {
	t.Helper()
	cfg.Endpoint = ingress.Endpoint{Listen: "127.0.0.1:0"}
	s, err := Listen(cfg, site.Input, site.Broker)
	must(t, err)
	return s
}

// serve starts a server, and returns its client.
func serve(t *testing.T, site *ingresstest.Site, cfg Config) wire.GatewayClient {
	t.Helper()
	s := listen(t, site, cfg)
	site.Go(func(ctx context.Context) { _ = s.Serve(ctx) })
	conn, err := grpc.NewClient("passthrough:///"+s.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return wire.NewGatewayClient(conn)
}

func TestARequestThatCouldNeverFitTheBufferIsRefused(t *testing.T) {
	site := ingresstest.New(t, buffer.Config{MaxSize: buffer.MinSize}, broker.Config{})
	req, m := new(wire.PublishRequest), &wire.Message{Topic: "up/a", Payload: make([]byte, buffer.MinSize/2)}
	req.Messages = append(req.Messages, m, m, m)
	_, err := serve(t, site, Config{MaxRequest: 2 * buffer.MinSize}).Publish(t.Context(), req)
	if stored := len(site.Drain()); status.Code(err) != codes.ResourceExhausted || stored > 0 {
		t.Errorf("got %v, and %d messages are stored", err, stored)
	}
}

// The client neither reads nor writes, and the server's own writes are stuck.
func TestAClientThatHasGoneSilentIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site := ingresstest.New(t, buffer.Config{MaxSize: buffer.MinSize}, broker.Config{})
		s, line := listen(t, site, Config{}), bufconn.Listen(64)
		must(t, s.listener.Close())
		s.listener = site.Input.Metered(line)
		site.Go(func(ctx context.Context) { _ = s.Serve(ctx) })
		conn, err := line.Dial()
		must(t, err)
		defer conn.Close()
		_, err = io.WriteString(conn, http2.ClientPreface)
		frames := http2.NewFramer(conn, nil)
		must(t, errors.Join(err, frames.WriteSettings(), frames.WritePing(false, [8]byte{})))

		after := func(d time.Duration) int64 {
			<-time.After(d)
			return site.Input.Stats().Connections
		}
		if early, late := after(79*time.Second), after(2*time.Second); early != 1 || late != 0 {
			t.Errorf("there are %d connections after 79s, and %d after 81s", early, late)
		}
	})
}
