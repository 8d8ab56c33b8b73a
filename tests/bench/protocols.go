package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"

	"sluice/internal/load"
	"sluice/internal/wire/stomp"
)

var protocols = scenario{"protocols", "STOMP with receipts and batched HTTP, beside MQTT. " +
	"Each has 1,024 messages of 256 B in flight: STOMP as MQTT does, and HTTP as 16 requests of 64 lines.", runProtocols}

const httpBatch = 64

func runProtocols(b *bench) []row {
	got := b.alternate(b.mqttRate(everything), b.senderRate("stomp", devices, sendSTOMP), b.senderRate("http", devices*inFlight/httpBatch, sendHTTP))
	return []row{
		{"STOMP receipts a second", got[1][rate], "MQTT", got[0][rate], atLeastTimes(0.5)},
		{"HTTP messages accepted a second", got[2][rate], "MQTT", got[0][rate], atLeastTimes(0.5)},
	}
}

// A sender is one connection, which counts its acks until ctx ends or it fails.
type sender func(ctx context.Context, addr, device string, acked *atomic.Int64) error

func (b *bench) senderRate(protocol string, connections int, send sender) func() figures {
	return func() figures {
		s, addr := b.startCutOff(protocol, everything)
		ctx, fail := context.WithCancelCause(b.context())
		defer fail(nil)
		var acked atomic.Int64
		for i := range connections {
			go func() { fail(send(ctx, addr, fmt.Sprint("device-", i), &acked)) }()
		}
		return b.watch(s.Process, func() int {
			b.must(context.Cause(ctx))
			return int(acked.Load())
		})
	}
}

func sendSTOMP(ctx context.Context, addr, device string, acked *atomic.Int64) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	head := fmt.Sprintf("SEND\ndestination:/topic/telemetry/%s/data\ncontent-length:%d\nreceipt:r\n\n", device, payloadSize)
	out := []byte("CONNECT\naccept-version:1.2\nhost:bench\n\n\x00")
	reader, frame := stomp.Reader{Version: stomp.V12, MaxBody: 4096}, new(stomp.Frame)
	for sent, received := 0, 0; ; out = out[:0] {
		for ; sent-received < inFlight; sent++ {
			out = append(load.AppendPayload(append(out, head...), device, sent, payloadSize), 0)
		}
		if _, err := conn.Write(out); err != nil {
			return err
		}
		if err := reader.Fill(conn); err != nil {
			return err
		}
		for more, err := reader.Next(frame); more || err != nil; more, err = reader.Next(frame) {
			switch {
			case err != nil:
				return err
			case frame.Command == stomp.Receipt:
				received++
				acked.Add(1)
			case frame.Command != stomp.Connected:
				return fmt.Errorf("the server sent %s: %s", frame.Command, frame.Get("message"))
			}
		}
	}
}

func sendHTTP(ctx context.Context, addr, device string, acked *atomic.Int64) error {
	client := http.Client{Transport: new(http.Transport)}
	var body []byte
	for seq := range httpBatch {
		body = append(load.AppendPayload(body, device, seq, payloadSize), '\n')
	}
	for {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+addr+"/v1/publish/telemetry/"+device+"/data", bytes.NewReader(body))
		if err != nil {
			return err
		}
		req.Header.Set("Content-Type", "application/x-ndjson")
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		answer, _ := io.ReadAll(resp.Body)
		_ = resp.Body.Close()
		if resp.StatusCode != http.StatusAccepted {
			return fmt.Errorf("the server answered %s: %s", resp.Status, answer)
		}
		acked.Add(httpBatch)
	}
}
