package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strings"

	"sluice/egress"
	"sluice/egress/log"
	"sluice/internal/load"
	"sluice/tests/harness"
)

// audit stops the load, lets all drain, and compares what arrived with the ledgers.
func (p *pair) audit(row func(string, ...any)) {
	ctx, cancel := context.WithTimeout(context.Background(), drainLimit)
	defer cancel()
	ledgers, atCore := map[string]*load.Ledger{}, map[string]*load.Audit{}
	for _, f := range p.flows {
		ledger, err := f.run.Stop(ctx)
		p.must(err)
		ledgers[f.Topic], atCore[f.Topic] = ledger, ledger.Audit()
	}
	// In the order of the messages' ways, so that none is missed between two gateways.
	p.drain(p.edge, "egress.central.backlog")
	p.drain(p.hub, "egress.core.backlog", "egress.sites.backlog", "ingress.sites.sites."+p.edge.name+".commands")
	p.drain(p.edge, "egress.subscribers.backlog", "subscribers.queued", "subscribers.in_flight")
	p.end()
	p.clients.Wait()
	p.edge.Stop()
	p.hub.Stop()

	p.must(log.Reader{Dir: log.Dir(p.hub.Data, "core")}.Read(context.Background(), func(item *egress.Item) error {
		topic, _, _ := strings.Cut(item.Topic, "/")
		if topic == "commands" || atCore[topic] == nil {
			return fmt.Errorf("the core has a message on %q", item.Topic)
		}
		atCore[topic].Add(item.Message.Payload)
		return nil
	}))
	for _, f := range p.flows {
		judge := func(to string, r load.Report, mayRepeat bool) {
			row("%s, %s\t%s\t%d\t%d\t%d\t%d", p.edge.name, f.Topic, to, r.Acked, r.Lost, r.Duplicated, r.Reordered)
			if mayRepeat {
				r.Duplicated = 0
			}
			if err := r.Err(); err != nil {
				p.t.Errorf("%s, %s to the %s: %v", p.edge.name, f.Topic, to, err)
			}
		}
		if f.archived {
			judge("core", atCore[f.Topic].Report(), false)
		}
		judge("subscriber (QoS 1 may repeat)", p.atSubscriber(f, ledgers[f.Topic]), true)
	}
}

// drain waits for one status in which all the counts are zero.
func (p *pair) drain(g gateway, counts ...string) {
	harness.Within(p.t, drainLimit, fmt.Sprint(g.name, " to have nothing in ", counts), func() bool {
		status := g.Status("@this")
		for _, path := range counts {
			if count := status.Get(path); !count.Exists() {
				p.t.Fatalf("%s has no %s in its status", g.name, path)
			} else if count.Int() != 0 {
				return false
			}
		}
		return true
	})
}

// atSubscriber audits what a flow's subscriber has written down.
func (p *pair) atSubscriber(f *flow, ledger *load.Ledger) load.Report {
	_, err := f.got.Seek(0, io.SeekStart)
	p.must(err)
	audit, lines := ledger.Audit(), bufio.NewScanner(f.got)
	for lines.Scan() {
		audit.Add(lines.Bytes())
	}
	p.must(lines.Err())
	return audit.Report()
}
