package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"

	"github.com/klauspost/compress/zstd"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"sluice/egress"
	wire "sluice/internal/wire/grpc"
	"sluice/internal/wire/zmtp"
	"sluice/tests/harness"
)

var (
	webhook  = scenario{"webhook", "A backlog into a webhook.", runWebhook}
	toGRPC   = scenario{"grpc", "The same for a gRPC receiver.", runGRPC}
	toZeroMQ = scenario{"zeromq", "The same for ZeroMQ.", runZeroMQ}
	toS3     = scenario{"s3", "A backlog into S3.", runS3}
)

// batching is a bare client that has one batch under way while it gathers the next.
func (b *bench) batching(size, perSecond int, send func([]*egress.Item) error) func(*egress.Item) func() error {
	total := uint64(b.backlogFor(perSecond) * devices)
	var batch []*egress.Item
	turn := make(chan struct{}, 1)
	return func(item *egress.Item) func() error {
		batch = append(batch, item)
		if len(batch) < size && item.Message.ID.Seq+1 < total {
			return func() error { return nil }
		}
		full, done := batch, make(chan error, 1)
		batch = nil
		turn <- struct{}{}
		go func() {
			done <- send(full)
			<-turn
		}()
		return func() error { return <-done }
	}
}

// webhookVariable has a copy of this program serve the webhook at that address. In the
// bare client's own process, a request would not pay for waking another.
const webhookVariable = "SLUICE_BENCH_WEBHOOK"

func serveWebhook(addr string) error {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	fmt.Println("listening")
	return http.Serve(listener, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
}

func runWebhook(b *bench) []row {
	self, err := os.Executable()
	b.must(err)
	addr, server := harness.Addr(b), exec.Command(self)
	server.Env = append(os.Environ(), webhookVariable+"="+addr)
	harness.Start(b, server).WaitLog("listening")
	url := "http://" + addr
	b.describe("Webhook", "", "A net/http server that discards the body.", "Received.")
	var rows []row
	for _, mode := range []struct {
		measure          string
		batch, perSecond int
	}{{"Webhook, one a request", 0, 5_000}, {"Webhook, batched", 1000, 100_000}} {
		post := func(items []*egress.Item) (err error) {
			body, h := items[0].Message.Payload, http.Header{}
			if mode.batch == 0 {
				for name, value := range items[0].Properties() {
					h.Set(name, value)
				}
			} else {
				records := make([]egress.Record, len(items))
				for i, item := range items {
					records[i] = item.Record()
				}
				body, _ = json.Marshal(records)
			}
			req, _ := http.NewRequest(http.MethodPost, url, bytes.NewReader(body))
			req.Header = h
			resp, err := http.DefaultClient.Do(req)
			if err != nil {
				return err
			}
			return resp.Body.Close()
		}
		rows = append(rows, b.compare(mode.measure, core{
			client: "net/http", egress: fmt.Sprintf("type: http, url: %q, batch: %d", url, mode.batch), perSecond: mode.perSecond,
			bare: func(context.Context, string) func(*egress.Item) func() error {
				return b.batching(mode.batch, mode.perSecond, post)
			},
		}))
	}
	b.publishDrain("Webhook", rows...)
	return nil
}

type discardingReceiver struct {
	wire.UnimplementedReceiverServer
}

func (discardingReceiver) Deliver(context.Context, *wire.DeliverRequest) (*wire.DeliverResponse, error) {
	return &wire.DeliverResponse{}, nil
}

func (b *bench) listen() net.Listener {
	l, err := net.Listen("tcp", harness.Addr(b))
	b.must(err)
	b.Cleanup(func() { _ = l.Close() })
	return l
}

func runGRPC(b *bench) []row {
	const perSecond = 100_000
	l, server := b.listen(), grpc.NewServer()
	wire.RegisterReceiverServer(server, discardingReceiver{})
	go func() { _ = server.Serve(l) }()
	b.Cleanup(server.Stop)
	b.describe("gRPC", "", "A grpc-go "+grpc.Version+" receiver that discards messages.", "Received.")
	return b.measureCore("gRPC", core{
		client: "grpc-go", egress: fmt.Sprintf("type: grpc, address: %q", l.Addr()), perSecond: perSecond,
		bare: func(ctx context.Context, _ string) func(*egress.Item) func() error {
			conn, err := grpc.NewClient(l.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
			b.must(err)
			b.Cleanup(func() { _ = conn.Close() })
			return b.batching(1000, perSecond, func(items []*egress.Item) error {
				var req wire.DeliverRequest
				for _, item := range items {
					m := wire.NewMessage(item.Message, 0)
					m.Key, req.Messages = item.Key, append(req.Messages, m)
					m.AddReserved(item.Headers())
				}
				_, err := wire.NewReceiverClient(conn).Deliver(ctx, &req)
				return err
			})
		},
	})
}

func runZeroMQ(b *bench) []row {
	const perSecond = 400_000
	l, ctx := b.listen(), b.context()
	go func() {
		for raw, err := l.Accept(); err == nil; raw, err = l.Accept() {
			go func(raw net.Conn) {
				defer raw.Close()
				conn, err := zmtp.Accept(context.WithoutCancel(ctx), raw, "pull", 1<<20, func(_, _ string) error { return nil })
				for err == nil {
					var m zmtp.Message
					m, err = conn.Receive()
					if m.Command == zmtp.Ping {
						err = conn.Answer(m.Frames[0])
					}
				}
			}(raw)
		}
	}()
	b.describe("ZeroMQ", "", "PUSH, to a PULL socket of Sluice's own ZMTP code that discards messages.", "Received: a later ping was answered.")
	return b.measureCore("ZeroMQ", core{
		client: "wire/zmtp", egress: fmt.Sprintf("type: zeromq, address: %q", l.Addr()), perSecond: perSecond,
		bare: func(ctx context.Context, topic string) func(*egress.Item) func() error {
			conn, err := (&zmtp.Peer{Address: l.Addr().String()}).Dial(ctx, "push", 0)
			b.must(err)
			b.Cleanup(func() { _ = conn.Close() })
			return b.batching(1000, perSecond, func(items []*egress.Item) error {
				for _, item := range items {
					conn.Send([]byte(topic), item.Message.Payload)
				}
				_ = conn.Ping() // Receive has the error
				_, err := conn.Receive()
				return err
			})
		},
	})
}

func runS3(b *bench) []row {
	const perSecond, batch = 100_000, 4096 // what batch_size: 1MiB holds
	s := harness.StartSeaweedFS(b, nil)
	client, err := minio.New(s.Addr, &minio.Options{Creds: credentials.NewStaticV4(harness.User, harness.Password, ""), Region: "us-east-1"})
	b.must(err)
	b.describe("S3", "", "SeaweedFS, with `batch_size: 1MiB`.", "The object is stored.")
	b.publishDrain("S3", b.compare("S3", core{
		client: "minio-go", egress: s.Settings() + ", batch_size: 1MiB, batch_time: 1ms", perSecond: perSecond,
		bare: func(ctx context.Context, topic string) func(*egress.Item) func() error {
			packer, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest))
			b.must(err)
			return b.batching(batch, perSecond, func(items []*egress.Item) error {
				var lines bytes.Buffer
				for _, item := range items {
					_ = json.NewEncoder(&lines).Encode(item.Record())
				}
				body := packer.EncodeAll(lines.Bytes(), nil)
				_, err := client.PutObject(ctx, harness.Bucket, topic+"/"+items[0].Message.ID.String(), bytes.NewReader(body), int64(len(body)), minio.PutObjectOptions{})
				return err
			})
		},
	}))
	return nil
}
