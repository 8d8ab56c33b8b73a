package main

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"time"

	"sluice/tests/harness"
)

// A line is a TUN device that sends each packet back with its addresses swapped,
// late or not at all. So what dials farHost reaches a listener on nearHost, and
// the kernel's TCP meets the same loss as QUIC does. Swapping changes no checksum.
type line struct {
	port  uint16 // the server's, which tells the two directions apart
	open  atomic.Bool
	bytes atomic.Int64 // of IP packets offered, both ways, lost ones included
}

const (
	nearHost, farHost = "192.0.2.1", "192.0.2.2"

	lineRate  = 10e6 / 8 // bytes a second, each way
	lineDelay = 100 * time.Millisecond
	lineQueue = 2 * lineDelay // a packet that would wait longer is dropped
)

// needsLine reports whether a scenario starts a line, and so runs in a network that has no way out.
func needsLine(s scenario) bool {
	return s.name == badLine.name || s.name == metered.name || s.name == managedIdle.name
}

// startLine returns a line that is not yet open, and a free port's two ends.
func (b *bench) startLine(loss float64) (l *line, listen, dial string) {
	tun, err := openTUN("line")
	if err != nil {
		b.Fatalf("%v; this scenario needs root or user namespaces, and /dev/net/tun", err)
	}
	harness.Output(b, "", "ip", "link", "set", "lo", "up")
	harness.Output(b, "", "ip", "address", "add", nearHost, "peer", farHost, "dev", "line")
	harness.Output(b, "", "ip", "link", "set", "line", "up", "txqueuelen", "10000")
	l = &line{port: uint16(b.number(harness.Port(harness.Addr(b))))}
	ended := make(chan struct{})
	b.Cleanup(func() {
		_ = tun.Close()
		<-ended
	})
	go func() {
		defer close(ended)
		l.carry(tun, loss)
	}()
	return l, fmt.Sprint(nearHost, ":", l.port), fmt.Sprint(farHost, ":", l.port)
}

func (l *line) carry(tun *os.File, loss float64) {
	type packet struct {
		data []byte
		due  time.Time
	}
	var ways [2]struct {
		free    time.Time
		packets chan packet
	}
	for i := range ways {
		packets := make(chan packet, 1<<14)
		ways[i].packets = packets
		defer close(packets)
		go func() {
			for p := range packets {
				time.Sleep(time.Until(p.due))
				_, _ = tun.Write(p.data)
			}
		}()
	}
	for {
		data := make([]byte, 1500)
		n, err := tun.Read(data)
		if err != nil {
			return
		}
		if ipv4 := data[0] == 0x45; !ipv4 || n < 24 || !l.open.Load() {
			continue
		}
		l.bytes.Add(int64(n))
		way, now := &ways[0], time.Now()
		if binary.BigEndian.Uint16(data[22:]) == l.port {
			way = &ways[1]
		}
		if way.free.Before(now) {
			way.free = now
		} else if way.free.Sub(now) > lineQueue {
			continue
		}
		way.free = way.free.Add(time.Duration(float64(n) / lineRate * float64(time.Second)))
		if rand.Float64() >= loss {
			source := [4]byte(data[12:])
			copy(data[12:16], data[16:20])
			copy(data[16:20], source[:])
			way.packets <- packet{data[:n], way.free.Add(lineDelay)}
		}
	}
}
