package opcua

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/gopcua/opcua/ua"

	"sluice/ingress"
	"sluice/ingress/source"
	"sluice/internal/reading"
)

// A subscription is the Session of one connection. It asks for one notification message at a time,
// and each request acknowledges only what is on disk. While the buffer is full it asks for none, and
// changes wait at the server. Read's goroutine owns it, but for troubled.
type subscription struct {
	server   *server
	client   *client
	points   *source.Points
	items    map[uint32]*item // by handle
	patience time.Duration    // for an answer to a publish request
	retryAt  time.Time        // when to ask again for nodes that are lacking, if any are
	troubled chan error       // holds the newest trouble, for Watch

	cursor cursor
	saved  []byte // the cursor, as it was last staged

	answer  *ua.PublishResponse             // the last; its message waits until all before it are stored
	holding bool                            // that message has yet to be taken
	changes []*ua.MonitoredItemNotification // of the message at cursor.Next, from cursor.Done on
	fill    *fill                           // the history that goes before changes[0]
	live    bool                            // a message has come that was not sent before this connection
	catchUp catchUp
}

func (s *subscription) Publisher() *ingress.Publisher { return s.server.input.Publisher("") }
func (s *subscription) Close()                        { s.client.close() }

func (s *subscription) Watch(ctx context.Context, up func(error)) error {
	for {
		select {
		case trouble := <-s.troubled:
			up(trouble)
		case <-s.client.alive.Done():
			return context.Cause(s.client.alive)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *subscription) Read(ctx context.Context, batch *source.Batch) error {
	batch.Ack = func() error { return nil } // the next request carries it
	defer s.saveCursor(batch)
	defer s.points.Save(batch)
	if len(s.changes) == 0 {
		if err := s.advance(ctx); err != nil {
			return err
		}
	}
	for len(s.changes) > 0 && !batch.Full() {
		staged, err := s.stage(ctx, batch, s.changes[0])
		if err != nil {
			return err
		}
		if staged {
			s.pass()
		}
	}
	batch.More = len(s.changes) > 0 // not every server can send a message again
	return nil
}

// pass moves the cursor past the first of the changes.
func (s *subscription) pass() {
	s.changes = s.changes[1:]
	switch {
	case s.catchUp.step == staging && len(s.changes) == 0:
		s.endCatchUp()
	case s.catchUp.step == staging:
	case len(s.changes) == 0:
		s.moveTo(s.cursor.Next + 1)
	default:
		s.cursor.Done++
	}
}

// moveTo sets the next sequence number, which is never zero.
func (s *subscription) moveTo(next uint32) { s.cursor.Next, s.cursor.Done = max(next, 1), 0 }

// before compares sequence numbers, which wrap.
func before(a, b uint32) bool { return int32(a-b) < 0 }

// advance takes one step to the next message. All that was staged before is on disk.
func (s *subscription) advance(ctx context.Context) error {
	if !s.holding {
		if err := s.tidy(ctx); err != nil || len(s.changes) > 0 {
			return err
		}
		if err := s.publish(ctx); err != nil {
			return err
		}
	}
	// A message with no data is a sign of life, and has the number that the next will have.
	message := s.answer.NotificationMessage
	if before(s.cursor.Next, message.SequenceNumber) {
		return s.republish(ctx)
	}
	s.holding = false
	if !s.live {
		// Not every server says when a queue has overflowed.
		s.live = true
		s.suspectGaps()
	}
	if message.SequenceNumber == s.cursor.Next && len(message.NotificationData) > 0 {
		s.take(message)
	}
	return nil
}

// tidy does what must wait until the server has handed over all that it held.
func (s *subscription) tidy(ctx context.Context) error {
	switch {
	case s.answer == nil || s.answer.MoreNotifications:
		return nil
	case s.catchUp.step == due:
		return s.readSilent(ctx)
	case s.catchUp.step == waiting:
		s.takeSilent()
	case !s.retryAt.IsZero() && time.Now().After(s.retryAt):
		return s.monitor(ctx)
	}
	return nil
}

func (s *subscription) publish(ctx context.Context) error {
	request := &ua.PublishRequest{SubscriptionAcknowledgements: []*ua.SubscriptionAcknowledgement{}}
	if s.answer != nil {
		for _, number := range s.answer.AvailableSequenceNumbers {
			if before(number, s.cursor.Next) && len(request.SubscriptionAcknowledgements) < perRequest {
				request.SubscriptionAcknowledgements = append(request.SubscriptionAcknowledgements,
					&ua.SubscriptionAcknowledgement{SubscriptionID: s.cursor.Subscription, SequenceNumber: number})
			}
		}
	}
	answer, err := callWithin[*ua.PublishResponse](ctx, s.client.channel, s.patience, request)
	if err != nil {
		return err
	}
	if answer.SubscriptionID != s.cursor.Subscription {
		// A crash came between making that one and storing its id.
		_, err := call[*ua.DeleteSubscriptionsResponse](ctx, s.client.channel, &ua.DeleteSubscriptionsRequest{SubscriptionIDs: []uint32{answer.SubscriptionID}})
		return cmp.Or(err, source.ErrReopen)
	}
	s.answer, s.holding = answer, true
	return nil
}

// republish asks again for the next message, which was sent and never stored.
func (s *subscription) republish(ctx context.Context) error {
	answer, err := call[*ua.RepublishResponse](ctx, s.client.channel, &ua.RepublishRequest{SubscriptionID: s.cursor.Subscription, RetransmitSequenceNumber: s.cursor.Next})
	if err == nil && answer.NotificationMessage.SequenceNumber == s.cursor.Next {
		s.take(answer.NotificationMessage)
		return nil
	}
	if err != nil && !isRefusal(err) {
		return err
	}
	next := s.answer.NotificationMessage.SequenceNumber
	for _, number := range s.answer.AvailableSequenceNumbers {
		if before(s.cursor.Next, number) && before(number, next) {
			next = number
		}
	}
	if err := s.markLoss(ctx); err != nil {
		return err
	}
	s.moveTo(next)
	return nil
}

// take makes the message at cursor.Next the one to stage.
func (s *subscription) take(message *ua.NotificationMessage) {
	var changes []*ua.MonitoredItemNotification
	for _, data := range message.NotificationData {
		switch notification := data.Value.(type) {
		case *ua.DataChangeNotification:
			changes = append(changes, notification.MonitoredItems...)
		case *ua.StatusChangeNotification:
			s.server.input.Log.Warn("the server has ended the subscription; another will be made", "cause", statusName(notification.Status))
		}
	}
	s.changes = changes[min(s.cursor.Done, len(changes)):]
	if len(s.changes) == 0 {
		s.moveTo(s.cursor.Next + 1)
	}
}

// stage stages a change, or one step of the history that goes before it. It reports which.
func (s *subscription) stage(ctx context.Context, batch *source.Batch, change *ua.MonitoredItemNotification) (staged bool, err error) {
	it := s.items[change.ClientHandle]
	if it == nil {
		return true, nil
	}
	r, p := toReading(change.Value), it.point
	if s.catchUp.step == staging && (!s.cursor.Lossy || !it.hasHistory) && s.points.Unchanged(p, &r) {
		s.points.Confirm(batch, p, r)
		return true, nil
	}
	if s.fill == nil && (it.mayLag || overflowed(change.Value)) && it.hasHistory && !p.Time.IsZero() && p.Time.Before(r.Time) {
		s.fill = &fill{client: s.client, node: it.node, after: p.Time, until: r.Time}
	}
	missed := overflowed(change.Value) && !it.hasHistory
	if s.fill != nil {
		past, more, err := s.fill.next(ctx)
		if err != nil && !isRefusal(err) {
			return false, fmt.Errorf("reading the history of %s: %w", p.ID, err)
		}
		if more {
			// A history may round times, and so hold the readings at either end of the gap.
			isNext := r.Time.Sub(past.Time) < time.Millisecond && reflect.DeepEqual(past.Value, r.Value)
			if !isNext && !s.points.Unchanged(p, &past) {
				s.points.Add(batch, p, past)
			}
			return false, nil
		}
		s.fill, missed = nil, err != nil
	}
	if missed {
		s.points.Fail(batch, p, reading.Stale, errMissed)
	}
	it.mayLag = false
	s.points.Add(batch, p, r)
	return true, nil
}
