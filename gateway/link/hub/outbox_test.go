package hub

import (
	"errors"
	"log/slog"
	"testing"

	"sluice/buffer"
	"sluice/buffer/simdisk"
	"sluice/egress"
	"sluice/internal/message"
)

// A queuer gives commands to an outbox as the delivery loop does.
type queuer struct {
	t       *testing.T
	outbox  *Outbox
	session egress.Session
	place   uint64
}

func newQueuer(t *testing.T, cfg QueueConfig) *queuer {
	b, err := buffer.Open(buffer.Options{Dir: "data", FS: simdisk.New(1).Mount(), Config: buffer.Config{MaxSize: 16 << 20}})
	if err != nil {
		t.Fatal(err)
	}
	q := &queuer{t: t, outbox: NewOutbox(cfg, "sites", b, slog.New(slog.DiscardHandler))}
	t.Cleanup(func() { _ = errors.Join(q.outbox.Close(), b.Close()) })
	q.session, err = q.outbox.Open(t.Context(), message.Normal)
	if err != nil {
		t.Fatal(err)
	}
	return q
}

// send prepares each command twice, as a retry does, and sends them in one batch.
func (q *queuer) send(sites ...string) error {
	var batch egress.Batch
	for _, site := range sites {
		item := egress.Item{Message: &message.Message{Payload: make([]byte, 50_000)}, Topic: "cmd", Site: site}
		for range 2 {
			if err := q.session.(egress.Preparer).Prepare(q.t.Context(), &item); err != nil {
				return err
			}
		}
		q.place++
		item.Mark = message.Mark{Run: 1, Place: q.place}
		batch.Items = append(batch.Items, item)
	}
	_, err := q.session.Send(q.t.Context(), &batch)
	return err
}

func TestWithNoRoomCommandsWaitUnlessTheirSiteKeepsUp(t *testing.T) {
	q := newQueuer(t, QueueConfig{})
	q.outbox.countLinks("near", 1)
	var err error
	for err == nil {
		err = q.send("far")
	}
	if !errors.Is(err, errNoRoom) {
		t.Errorf("the offline site's commands ended with %v", err)
	}
	if err := q.send("near"); err != nil {
		t.Errorf("the connected site's command got %v", err)
	}
}

func TestALimitRejectsOnlyTheCommandsBeyondIt(t *testing.T) {
	q := newQueuer(t, QueueConfig{MaxMessages: 2})
	refusal, _ := errors.AsType[*egress.Refusal](q.send("far", "far", "far", "other"))
	if refusal == nil || len(refusal.Rejected) != 1 || refusal.Rejected[message.Mark{Run: 1, Place: 3}] == nil {
		t.Fatalf("got %+v", refusal)
	}
	if err := q.send("far", "far", "other"); err != nil {
		t.Errorf("commands that were prepared and never queued have taken room: %v", err)
	}
}
