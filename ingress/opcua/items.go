package opcua

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/gopcua/opcua/ua"

	"sluice/ingress/source"
	"sluice/internal/reading"
)

// retryEvery is how often the nodes that the server lacks are asked for again.
const retryEvery = 30 * time.Second

var (
	errMissed = errors.New("changes may be missing here: the server did not hold them, and has no history of this node")
	errGone   = errors.New("the server no longer has this node")
)

// An item is a node that the subscription monitors.
type item struct {
	point      *source.Point
	node       *ua.NodeID
	hasHistory bool
	mayLag     bool // changes may be missing before its next one
}

// A note is what a point keeps of its item.
type note struct {
	Subscription, Settings uint64 // digests
	// Handle names the item in notifications. It is random, so an item whose note a crash has lost is never taken for another.
	Handle uint32
	ID     uint32 // the server's
}

func noteOf(p *source.Point) (n note) {
	_, _ = binary.Decode(p.Note, binary.BigEndian, &n) // with no note it is of no subscription
	return n
}

// monitor makes the subscription's items what the config asks for. Those that it has already are
// left alone, so their queues last through a restart or an edit.
func (s *subscription) monitor(ctx context.Context) error {
	cfg := s.server.config
	variables, unmatched, err := s.client.variables(ctx)
	if err != nil {
		return err
	}
	levels, err := s.client.attributes(ctx, ua.AttributeIDUserAccessLevel, variables)
	if err != nil {
		return err
	}
	subscription := digest(s.cursor.Ticket.Token, s.cursor.Subscription)
	items, notes, fresh := map[uint32]*item{}, map[string]note{}, []int{}
	for i, v := range variables {
		p := s.points.Get(v.name)
		if v.fault != nil {
			continue
		}
		n, settings := noteOf(p), digest(v.id, cfg.every(), cfg.queue())
		if n.Subscription != subscription || n.Settings != settings {
			n, fresh = note{Subscription: subscription, Settings: settings}, append(fresh, i)
		}
		for n.Handle == 0 || items[n.Handle] != nil {
			n.Handle = rand.Uint32()
		}
		known := s.items[n.Handle]
		notes[v.name] = n
		items[n.Handle] = &item{point: p, node: v.id, hasHistory: allows(levels[i], ua.AccessLevelTypeHistoryRead), mayLag: known == nil || known.mayLag}
	}
	if err := s.dropItems(ctx, subscription, notes); err != nil {
		return err
	}
	results, err := inChunks(fresh, func(chunk []int) ([]*ua.MonitoredItemCreateResult, error) {
		request := &ua.CreateMonitoredItemsRequest{SubscriptionID: s.cursor.Subscription, TimestampsToReturn: ua.TimestampsToReturnBoth}
		for _, i := range chunk {
			request.ItemsToCreate = append(request.ItemsToCreate, cfg.itemRequest(variables[i].id, notes[variables[i].name].Handle))
		}
		answer, err := call[*ua.CreateMonitoredItemsResponse](ctx, s.client.channel, request)
		if err != nil {
			return nil, fmt.Errorf("subscribing to nodes: %w", err)
		}
		return answer.Results, nil
	})
	if err != nil {
		return err
	}
	for j, i := range fresh {
		v, n := &variables[i], notes[variables[i].name]
		n.ID = results[j].MonitoredItemID
		notes[v.name] = n
		if isBad(results[j].StatusCode) {
			v.fault = refusal{results[j].StatusCode}
			delete(items, n.Handle)
		}
	}
	s.items, s.retryAt = items, time.Time{}
	lacking := trouble(variables, unmatched)
	if lacking != nil {
		s.retryAt = time.Now().Add(retryEvery)
	}
	select {
	case <-s.troubled:
	default:
	}
	s.troubled <- lacking
	return s.record(ctx, variables, notes)
}

func (c *Config) itemRequest(node *ua.NodeID, handle uint32) *ua.MonitoredItemCreateRequest {
	return &ua.MonitoredItemCreateRequest{
		ItemToMonitor: attributeOf(node, ua.AttributeIDValue), MonitoringMode: ua.MonitoringModeReporting,
		RequestedParameters: &ua.MonitoringParameters{
			ClientHandle: handle, SamplingInterval: float64(c.every()) / float64(time.Millisecond), QueueSize: c.queue(), DiscardOldest: true,
		},
	}
}

// dropItems deletes the subscription's items that are not among those to keep.
func (s *subscription) dropItems(ctx context.Context, subscription uint64, keep map[string]note) error {
	var ids []uint32
	for name, p := range s.points.ByID() {
		if n := noteOf(p); n.Subscription == subscription && n != keep[name] {
			ids = append(ids, n.ID)
		}
	}
	_, err := inChunks(ids, func(ids []uint32) ([]ua.StatusCode, error) {
		answer, err := call[*ua.DeleteMonitoredItemsResponse](ctx, s.client.channel, &ua.DeleteMonitoredItemsRequest{SubscriptionID: s.cursor.Subscription, MonitoredItemIDs: ids})
		if err != nil {
			return nil, err
		}
		return answer.Results, nil
	})
	return err
}

// record stores each point's note, and a reading for each that is refused, is gone, or has a gap that no history fills.
func (s *subscription) record(ctx context.Context, variables []variable, notes map[string]note) error {
	faults, wanted := map[string]error{}, s.server.config.wanted()
	for _, v := range variables {
		faults[v.name] = v.fault
	}
	return s.points.Update(ctx, func(batch *source.Batch, p *source.Point) {
		fault, exists := faults[p.ID]
		n := notes[p.ID]
		switch {
		case !exists:
			if wanted(p.ID) {
				s.points.Fail(batch, p, reading.Stale, errGone)
			}
			s.points.Remove(batch, p)
		case fault != nil:
			s.points.Fail(batch, p, reading.Bad, fault)
			if len(p.Note) > 0 {
				s.points.Annotate(p, nil)
			}
		case n != noteOf(p):
			if !p.Time.IsZero() && !s.items[n.Handle].hasHistory {
				s.points.Fail(batch, p, reading.Stale, errMissed)
			}
			data, _ := binary.Append(nil, binary.BigEndian, n) // its size is fixed
			s.points.Annotate(p, data)
		}
	})
}

// attributes returns one attribute of each variable. It is empty for one that has a fault.
func (c *client) attributes(ctx context.Context, attribute ua.AttributeID, variables []variable) ([]*ua.DataValue, error) {
	nodes := make([]*ua.NodeID, len(variables))
	for i, v := range variables {
		nodes[i] = v.id
		if v.id == nil {
			nodes[i] = ua.NewTwoByteNodeID(0)
		}
	}
	return c.read(ctx, attribute, nodes...)
}

func allows(level *ua.DataValue, access ua.AccessLevelType) bool {
	bits, _ := level.Value.Value().(uint8)
	return bits&uint8(access) != 0
}

// trouble sums up what the config asks for in vain, or returns nil.
func trouble(variables []variable, unmatched []string) error {
	var faults []error
	for _, v := range variables {
		if v.fault != nil {
			faults = append(faults, fmt.Errorf("%s: %w", v.name, v.fault))
		}
	}
	for _, text := range unmatched {
		faults = append(faults, fmt.Errorf("no variable matches %q; `sluice browse` lists their paths", text))
	}
	switch len(faults) {
	case 0:
		return nil
	case 1:
		return faults[0]
	}
	return fmt.Errorf("%d nodes or patterns cannot be read, such as %w", len(faults), faults[0])
}
