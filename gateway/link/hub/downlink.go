package hub

import (
	"context"

	"sluice/egress"
	shared "sluice/gateway/link"
	"sluice/internal/link"
	"sluice/internal/message"
)

// Serve sends a site its commands, now and as they come, until its link ends.
// The function that it returns waits for that work to stop; call it after the end.
func (o *Outbox) Serve(conn *link.Conn) (wait func()) {
	o.countLinks(conn.Site, 1)
	var waits [message.Lanes]func()
	for lane := range message.Lanes {
		waits[lane] = o.commands(o.queue(conn.Site, lane)).Follow(conn.Context(), downlink{conn, lane, o}, conn.Close)
	}
	return func() {
		for _, wait := range waits {
			wait()
		}
		o.countLinks(conn.Site, -1)
	}
}

// A downlink is the session by which one lane's commands cross a link. It has no cursor:
// the edge knows each command that it has had, from whichever hub.
type downlink struct {
	conn   *link.Conn
	lane   message.Lane
	outbox *Outbox
}

func (d downlink) Terms() egress.Terms {
	return egress.Terms{Messages: batchItems, Bytes: batchBytes, InFlight: 32}
}

func (d downlink) Send(ctx context.Context, batch *egress.Batch) (func(context.Context) error, error) {
	out := link.Batch{Items: make([]link.Item, len(batch.Items))}
	var fingerprints []uint64
	for i := range batch.Items {
		it := &batch.Items[i]
		if d.conn.Roams {
			fingerprints = append(fingerprints, shared.Fingerprint(it.Message))
		}
		out.Items[i], out.End = link.Item{Place: it.Mark.Place, Message: *it.Message}, it.Mark.Place
	}
	wait, err := d.conn.Send(ctx, d.lane, &out)
	if err != nil {
		return nil, err
	}
	count := uint64(len(out.Items))
	return func(ctx context.Context) error {
		err := wait(ctx)
		if err != nil {
			return err
		}
		d.outbox.sent.Add(count)
		if d.conn.Roams {
			d.outbox.taken.add(d.conn.Site, d.outbox.buffer.Now(), fingerprints)
		}
		return nil
	}, nil
}

func (d downlink) Alive(context.Context) error { return d.conn.Err() }

func (d downlink) Close() {}
