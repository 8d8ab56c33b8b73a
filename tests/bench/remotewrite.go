package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/snappy"
	"google.golang.org/protobuf/encoding/protowire"

	"sluice/tests/harness"
)

var remoteWrite = scenario{"remotewrite", "Prometheus remote write, beside Prometheus's own receiver. " +
	"Eight senders each repeat a request of 2,000 series with five labels and one sample. Sluice answers after a sync, and Prometheus before.", runRemoteWrite}

const (
	writeShards  = 8
	writeSamples = 2000 // Prometheus's own default
)

func runRemoteWrite(b *bench) []row {
	got := b.alternate(func() figures {
		s, addr := b.startCutOff("http", `  - {name: all, match: "in/#", to: [{egress: core, topic: readings}]}`+"\n")
		defer b.requireRoom(s)
		return b.writeTo(s.Process, addr)
	}, func() figures {
		p := harness.StartPrometheus(b, "", "--web.enable-remote-write-receiver")
		return b.writeTo(p.Process, p.Addr)
	})
	return []row{
		{"Samples accepted a second", got[0][rate], "Prometheus", got[1][rate], atLeastTimes(0.5)},
		{"CPU µs a sample", got[0][cpu], "Prometheus", got[1][cpu], nil},
		{"Peak memory, MiB", got[0][memory], "Prometheus", got[1][memory], nil},
	}
}

func (b *bench) writeTo(server *harness.Process, addr string) figures {
	ctx, fail := context.WithCancelCause(b.context())
	defer fail(nil)
	var acked atomic.Int64
	for shard := range writeShards {
		go func() { fail(sendSamples(ctx, addr, shard, &acked)) }()
	}
	return b.watch(server, func() int {
		b.must(context.Cause(ctx))
		return int(acked.Load())
	})
}

func appendNested(to []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(to, number, protowire.BytesType), value)
}

func sendSamples(ctx context.Context, addr string, shard int, acked *atomic.Int64) error {
	labels := make([][]byte, writeSamples)
	for i := range labels {
		for _, label := range [][2]string{
			{"__name__", fmt.Sprint("node_network_counter_", i%20, "_total")}, {"device", fmt.Sprint("eth", i/20%10)},
			{"instance", fmt.Sprint("host-", shard, "-", i/200, ":9100")}, {"job", "node"}, {"site", "plant-7"},
		} {
			labels[i] = appendNested(labels[i], 1, appendNested(appendNested(nil, 1, []byte(label[0])), 2, []byte(label[1])))
		}
	}
	client := &http.Client{Transport: new(http.Transport)}
	defer client.CloseIdleConnections()
	var request, series, sample []byte
	for round, began := 0, time.Now().UnixMilli(); ; round++ {
		request = request[:0]
		for i := range labels {
			sample = protowire.AppendFixed64(protowire.AppendTag(sample[:0], 1, protowire.Fixed64Type), math.Float64bits(float64(round*i)/4))
			sample = protowire.AppendVarint(protowire.AppendTag(sample, 2, protowire.VarintType), uint64(began+int64(round)))
			series = appendNested(append(series[:0], labels[i]...), 2, sample)
			request = appendNested(request, 1, series)
		}
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+addr+"/api/v1/write", bytes.NewReader(snappy.Encode(nil, request)))
		if err != nil {
			return err
		}
		req.Header = http.Header{"Content-Type": {"application/x-protobuf"}, "Content-Encoding": {"snappy"}}
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		answer, _ := io.ReadAll(resp.Body)
		_ = resp.Body.Close()
		if resp.StatusCode != http.StatusNoContent {
			return fmt.Errorf("remote write got %s: %s", resp.Status, answer)
		}
		acked.Add(writeSamples)
	}
}
