package main

import (
	"io"
	"net"
	"slices"
	"time"

	"sluice/internal/load"
)

var latency = scenario{"latency", "From a publish to its ack, at 5,000 messages a second of 256 B from 16 connections, with the egress down. " +
	"The load is open: messages go at even intervals whether or not acks have come. " +
	"Beside it is the sum of two medians: a write of one message and an fdatasync, and a bare round trip over loopback TCP. " +
	"The target is for a file that grows, as a log does; overwriting in place spares the file system's journal.", runLatency}

const pacedDevices = 16

func runLatency(b *bench) []row {
	got := b.alternate(func() figures {
		_, addr := b.startCutOff("mqtt", everything)
		timing := b.pace(addr, pacing{pacedDevices, 5000}, b.duration)
		var waits []time.Duration
		for n, sent := range timing.Sent {
			waits = append(waits, timing.Acked[n].Sub(sent))
		}
		return percentiles(waits)
	}, b.syncDelay(true), b.syncDelay(false), b.roundTrip)
	ours, trip := got[0], got[3][delay]
	const what = "Median, ms"
	return []row{
		{what, 1000 * ours[delay], "an append, fdatasync and round trip", 1000 * (got[1][delay] + trip), atMostTimes(2)},
		{what, 1000 * ours[delay], "an overwrite, fdatasync and round trip", 1000 * (got[2][delay] + trip), nil},
		{what: "99th percentile, ms", ours: 1000 * ours[tail]},
	}
}

// A pacing is an open load: its devices take turns, at even intervals.
type pacing struct{ devices, perSecond int }

func (b *bench) pace(addr string, p pacing, period time.Duration) *load.Timing {
	each := float64(p.perSecond) / float64(p.devices)
	timing, err := load.Fleet{Addr: addr, Devices: p.devices, Rate: each, Count: 1 + int(each*period.Seconds()), Size: payloadSize}.Pace(b.patience())
	b.must(err)
	return timing
}

func percentiles(waits []time.Duration) figures {
	slices.Sort(waits)
	return figures{delay: waits[len(waits)/2].Seconds(), tail: waits[len(waits)*99/100].Seconds()}
}

// repeat times a step over and over. Its rate is of steps.
func repeat(period time.Duration, step func()) figures {
	var waits []time.Duration
	began := time.Now()
	for len(waits) == 0 || time.Since(began) < period {
		from := time.Now()
		step()
		waits = append(waits, time.Since(from))
	}
	took := time.Since(began)
	f := percentiles(waits)
	f[rate] = float64(len(waits)) / took.Seconds()
	return f
}

func (b *bench) syncDelay(appending bool) func() figures {
	return func() figures { return repeat(b.duration/2, b.syncedWrite(payloadSize, appending)) }
}

func (b *bench) roundTrip() figures {
	l := b.listen()
	go func() {
		if conn, err := l.Accept(); err == nil {
			defer conn.Close()
			for message := make([]byte, payloadSize); err == nil; {
				_, err = io.ReadFull(conn, message)
				if err == nil {
					_, err = conn.Write(message[:4])
				}
			}
		}
	}()
	conn, err := net.Dial("tcp", l.Addr().String())
	b.must(err)
	defer conn.Close()
	message := make([]byte, payloadSize)
	return repeat(b.duration/4, func() {
		_, err := conn.Write(message)
		b.must(err)
		_, err = io.ReadFull(conn, message[:4])
		b.must(err)
	})
}
