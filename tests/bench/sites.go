package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"sluice/internal/link"
	"sluice/internal/load"
	"sluice/internal/message"
	"sluice/tests/harness"
	"sluice/tls"
)

var sites = scenario{"sites", "One hub holds 1,000 simulated sites, each with its own certificate and link. " +
	"They are idle for 5 times -duration, and then each sends a batch of ten 256 B messages a second, which the hub puts in an embedded log. " +
	"Memory is the growth in the hub's resident size; the kernel's sockets are not in it.", runSites}

const simulatedSites, siteBatch = 1000, 10

func runSites(b *bench) []row {
	b.runs = 1 // a run is long, and its figures are of 1,000 sites
	titles, sizes, costs, rates := []string{"For each site"}, []string{"Memory, KiB"}, []string{"CPU, µs a second"}, []string{"Messages confirmed a second"}
	for _, transport := range []link.Transport{link.QUIC, link.TCP} {
		b.within(func() {
			idle, busy, emptyKiB := b.holdSites(transport)
			for i, f := range []figures{idle, busy} {
				titles = append(titles, strings.ToUpper(fmt.Sprint(transport))+[]string{", idle", ", busy"}[i])
				sizes, costs, rates = append(sizes, round(f[memory])), append(costs, round(f[cpu])), append(rates, round(f[rate]/simulatedSites))
			}
			if transport == link.QUIC {
				b.publish(block{name: "hubs", text: sizeHubs(busy, emptyKiB)})
			}
		})
	}
	b.show(head(titles...) + cells(sizes...) + cells(costs...) + cells(rates...))
	return nil
}

// sizeHubs scales the figures of a busy site up to a hub's share of a fleet.
func sizeHubs(site figures, emptyKiB float64) string {
	const storedBytes = 350
	table := cells("For each hub", "2,000 sites", "2,500, with one hub down", "How") + "| --- | ---: | ---: | --- |\n"
	add := func(what, how string, base, each float64) {
		table += cells(what, round(base+2000*each), round(base+2500*each), how)
	}
	add("Messages a second", fmt.Sprint(siteBatch, " a site"), 0, siteBatch)
	add("Memory, MiB", fmt.Sprintf("%s KiB a site, and %s MiB", round(site[memory]), round(emptyKiB/1024)), emptyKiB/1024, site[memory]/1024)
	add("Cores", round(site[cpu])+" µs a site", 0, site[cpu]/1e6)
	add("Descriptors, if all use TCP", "3 a site", 0, 3)
	add("GB of disk for each hour that the core is down", fmt.Sprintf("about %d B a stored message", storedBytes), 0, siteBatch*storedBytes*3600/1e9)
	return table
}

func (b *bench) holdSites(transport link.Transport) (idle, busy figures, emptyKiB float64) {
	issue, addr, ctx := b.newCA(), harness.Addr(b), b.context()
	hub := harness.StartSluice(b, fmt.Sprintf(`
site: hub
ingress: {sites: {type: link, listen: %q, %s}}
egress: {archive: {type: log}}
routes: [{name: all, match: "#", to: [{egress: archive}]}]`, addr, tlsKey(issue("hub", "127.0.0.1"))))
	empty := b.residentKiB(hub.Process)

	conns := b.linkSites(ctx, simulatedSites, issue, addr, transport)

	var confirmed atomic.Int64
	observe := func(period time.Duration) (f figures) {
		before, had := b.cpuTime(hub.PID()), confirmed.Load()
		time.Sleep(period)
		f[cpu] = float64((b.cpuTime(hub.PID()) - before).Microseconds()) / period.Seconds() / simulatedSites
		f[memory], f[rate] = (b.residentKiB(hub.Process)-empty)/simulatedSites, float64(confirmed.Load()-had)/period.Seconds()
		for _, c := range conns {
			b.must(c.Err())
		}
		return f
	}
	idle = observe(5 * b.duration)
	for i, c := range conns {
		go simulateSite(ctx, c, uint64(i+1), &confirmed)
	}
	time.Sleep(time.Second)
	return idle, observe(2 * b.duration), empty
}

// simulateSite sends a batch a second until ctx or the link ends.
func simulateSite(ctx context.Context, c *link.Conn, run uint64, confirmed *atomic.Int64) {
	time.Sleep(rand.N(time.Second))
	batch := link.Batch{Run: run, Items: make([]link.Item, siteBatch)}
	for tick := time.Tick(time.Second); ; <-tick {
		for i := range batch.Items {
			batch.End++
			batch.Items[i] = link.Item{Place: batch.End, Message: message.Message{
				ID: message.ID{Run: run, Lane: message.Normal, Seq: batch.End}, Site: c.Site, Time: time.Now().UnixNano(), QoS: 1,
				Topic: "telemetry/device/data", Payload: load.AppendPayload(nil, "device", int(batch.End), payloadSize),
			}}
		}
		if wait, err := c.Send(ctx, message.Normal, &batch); err != nil || wait(ctx) != nil {
			return
		}
		confirmed.Add(siteBatch)
	}
}

// linkSites links so many simulated sites to a hub, until the run ends.
func (b *bench) linkSites(ctx context.Context, count int, issue func(string, ...string) *tls.Config, addr string, transport link.Transport) []*link.Conn {
	conns := make([]*link.Conn, count)
	var dialing errgroup.Group
	dialing.SetLimit(16)
	for i := range conns {
		name := fmt.Sprint("site-", i)
		secure, err := issue(name).Client()
		b.must(err)
		dialer := link.Dialer{Hello: link.Hello{Site: name, Egress: "central", Run: 1, TimeoutMS: 25_000, Keeps: true}, TLS: secure, Transport: transport}
		dialing.Go(func() (err error) {
			conns[i], err = dialer.Dial(ctx, addr)
			return err
		})
	}
	b.must(dialing.Wait())
	b.Cleanup(func() {
		for _, c := range conns {
			c.Close(errors.New("the run is over"))
		}
	})
	return conns
}
