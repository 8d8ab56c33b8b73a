package bridge

import (
	"context"
	"log/slog"
	"time"

	"sluice/ingress"
	"sluice/internal/broker"
	"sluice/internal/wire/mqtt"
)

// A stateReporter tells local subscribers whether the bridge is connected. It goes by no
// route, since the lanes may be full just because the bridge is down.
type stateReporter struct {
	subscribers *broker.Broker
	topic       string
	log         *slog.Logger
	latest      chan *mqtt.Client // the newest connection, until it is reported
}

// ReportState has Serve keep the bridge's state as the retained message of a topic. Call
// it before the bridge first connects.
func (s *Server) ReportState(subscribers *broker.Broker, topic string) {
	r := &stateReporter{subscribers: subscribers, topic: topic, log: s.input.Log, latest: make(chan *mqtt.Client, 1)}
	s.state, s.bridge.Connected = r, r.connected
}

// connected is called by one goroutine at a time.
func (r *stateReporter) connected(c *mqtt.Client) {
	select {
	case <-r.latest:
	default:
	}
	r.latest <- c
}

func (r *stateReporter) run(stop context.Context) {
	ctx, cancel := ingress.WithGrace(stop, time.Second)
	defer cancel()
	for {
		r.announce(ctx, mqtt.StateDown)
		select {
		case <-stop.Done():
			return
		case c := <-r.latest:
			r.announce(ctx, mqtt.StateUp)
			select {
			case <-stop.Done():
			case <-c.Done():
			}
		}
	}
}

func (r *stateReporter) announce(ctx context.Context, state string) {
	if err := r.subscribers.Announce(ctx, r.topic, state); err != nil && ctx.Err() == nil {
		r.log.Warn("cannot publish the bridge's state", "topic", r.topic, "error", err)
	}
}
