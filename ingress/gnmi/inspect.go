package gnmi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	pb "github.com/openconfig/gnmi/proto/gnmi"
	"golang.org/x/sync/errgroup"

	"sluice/gateway/adapter"
	"sluice/ingress/source"
	"sluice/internal/config"
	"sluice/internal/diagnosis"
	"sluice/internal/reading"
)

// firstValues visits the leaves that a subscription opens with, and ends it.
func (c *Config) firstValues(ctx context.Context, target string, request *pb.SubscribeRequest, visit func(reading.Reading)) error {
	client, err := dial(ctx, c, target)
	if err != nil {
		return err
	}
	defer client.close()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(c.timeout(), func() { cancel(fmt.Errorf("the first values have stopped for %v, with no sync", c.timeout())) })
	defer silence.Stop()
	stream, err := client.subscribe(ctx, request)
	for count := 0; err == nil; silence.Reset(c.timeout()) {
		var response *pb.SubscribeResponse
		response, err = receive(stream)
		if response.GetSyncResponse() {
			return nil
		}
		for r := range leaves(response.GetUpdate()) {
			count++
			if count > source.MaxPoints {
				return fmt.Errorf("there are more than %d leaves; narrow the path", source.MaxPoints)
			}
			visit(r)
		}
	}
	return cmp.Or(context.Cause(ctx), err)
}

// Diagnose subscribes at each target as the gateway would, until it has the first values.
func (c *Config) Diagnose(ctx context.Context, r *diagnosis.Report) {
	counts, faults := make([]int, len(c.Targets)), make([]error, len(c.Targets))
	var asking errgroup.Group
	asking.SetLimit(64)
	for i, target := range c.Targets {
		asking.Go(func() error {
			faults[i] = c.firstValues(ctx, target, c.request(pb.SubscriptionList_STREAM, c.Paths), func(reading.Reading) { counts[i]++ })
			return nil
		})
	}
	_ = asking.Wait() // each has a fault of its own
	for i, target := range c.Targets {
		switch {
		case faults[i] != nil:
			r.Failf("%s: %v", target, faults[i])
		case counts[i] == 0:
			r.Warnf("%s answers, and has nothing at these paths; `sluice browse` lists what it has", target)
		default:
			r.Passf("%s answers, with %d values", target, counts[i])
		}
	}
}

// Browse lists the leaves under a path, once.
func (c *Config) Browse(ctx context.Context, b adapter.Browsing) (offers []adapter.Offer, err error) {
	under := cmp.Or(b.Under, "/")
	path, err := parsePath(under)
	if err != nil {
		return nil, err
	}
	start := "/"
	if path.Origin != "" {
		start = path.Origin + ":/"
	}
	err = c.firstValues(ctx, cmp.Or(b.Target, c.Targets[0]), c.request(pb.SubscriptionList_ONCE, []Path{{Path: under}}), func(r reading.Reading) {
		value, _ := reading.AppendValue(nil, r.Value) // all that leaves gives can be written
		offers = append(offers, adapter.Offer{Key: "paths", Setting: config.Quote(start + r.Name), Comment: cmp.Or(r.Error, fmt.Sprintf("%.80s", value))})
	})
	if len(offers) == 0 && err == nil {
		err = errors.New("the target has nothing there; try another path with --under")
	}
	return offers, err
}
