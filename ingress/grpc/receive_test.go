package grpc

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"sluice/access"
	"sluice/broker"
	"sluice/buffer"
	"sluice/config"
	"sluice/ingress"
	"sluice/ingress/ingresstest"
	wire "sluice/wire/grpc"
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
	takeAll := func() (all ingress.Reservation) {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), long)
		defer cancel()
		must(t, site.Door.Reserve(ctx, &all, 1<<40, func(error) {}))
		return all
	}
	zeros, noise := make([]byte, 1<<20), make([]byte, 100<<10)
	_, _ = rand.Read(noise)

	all := takeAll()
	want(codes.OK, long, noise[:60<<10])
	want(codes.DeadlineExceeded, short, noise)
	want(codes.DeadlineExceeded, short, zeros[:100<<10])
	all.Release()
	want(codes.OK, long, noise)
	want(codes.OK, long, zeros[:100<<10])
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
	must(t, site.Door.Guard(&ingress.Endpoint{Auth: &access.Config{Passwords: config.Path(passwords)}}))
	want(codes.Unauthenticated, long, zeros)
}
