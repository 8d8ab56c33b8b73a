package opcua

import (
	"context"
	"slices"

	"github.com/gopcua/opcua/ua"

	"sluice/ingress/source"
	"sluice/internal/reading"
)

// A subscription says nothing of a node that does not change. That would leave a point bad after
// an outage, or out of date after a message that is lost for good. So once the server has handed over
// all that it held, the silent nodes are read. The values wait for one more message, and only those of
// nodes that are still silent are stored: a change that was on its way is then not overtaken.
type catchUp struct {
	step   catchUpStep
	values []*ua.MonitoredItemNotification
}

type catchUpStep int

const (
	due catchUpStep = iota
	waiting
	staging
	caughtUp
)

func (s *subscription) suspectGaps() {
	for _, it := range s.items {
		it.mayLag = true
	}
}

// markLoss is for a message that is gone. Any node may have had changes in it.
func (s *subscription) markLoss(ctx context.Context) error {
	s.cursor.Lossy, s.catchUp = true, catchUp{}
	s.suspectGaps()
	return s.points.Update(ctx, func(batch *source.Batch, p *source.Point) {
		if it := s.items[noteOf(p).Handle]; it != nil && !it.hasHistory {
			s.points.Fail(batch, p, reading.Stale, errMissed)
		}
	})
}

func (s *subscription) readSilent(ctx context.Context) error {
	var nodes []*ua.NodeID
	var silent []*ua.MonitoredItemNotification
	for handle, it := range s.items {
		if it.mayLag && (it.point.Failed || s.cursor.Lossy) {
			nodes, silent = append(nodes, it.node), append(silent, &ua.MonitoredItemNotification{ClientHandle: handle})
		}
	}
	values, err := s.client.read(ctx, ua.AttributeIDValue, nodes...)
	for i, value := range values {
		silent[i].Value = value
	}
	s.catchUp = catchUp{waiting, silent}
	return err
}

// takeSilent makes the values of the nodes that are still silent the changes to stage.
func (s *subscription) takeSilent() {
	s.changes = slices.DeleteFunc(s.catchUp.values, func(v *ua.MonitoredItemNotification) bool { return !s.items[v.ClientHandle].mayLag })
	s.catchUp = catchUp{step: staging}
	if len(s.changes) == 0 {
		s.endCatchUp()
	}
}

func (s *subscription) endCatchUp() { s.catchUp.step, s.cursor.Lossy = caughtUp, false }
