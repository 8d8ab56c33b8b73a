package hub

import (
	"log/slog"
	"testing"

	"sluice/buffer"
	"sluice/buffer/simdisk"
	"sluice/egress"
	"sluice/internal/message"
)

func TestOfflineSitesLeaveRoomForOneThatIsConnected(t *testing.T) {
	b, err := buffer.Open(buffer.Options{Dir: "data", FS: simdisk.New(1).Mount(), Config: buffer.Config{MaxSize: 16 << 20}})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	outbox := NewOutbox(QueueConfig{}, "sites", b, slog.New(slog.DiscardHandler))
	defer outbox.Close()
	outbox.served["near"] = 1
	session, err := outbox.Open(t.Context(), message.Normal)
	if err != nil {
		t.Fatal(err)
	}
	place := uint64(0)
	send := func(site string) (err error) {
		place++
		item := egress.Item{Message: &message.Message{Payload: make([]byte, 10_000)}, Topic: "cmd", Site: site, Mark: message.Mark{Run: 1, Place: place}}
		if err = session.(egress.Preparer).Prepare(t.Context(), &item); err == nil {
			_, err = session.Send(t.Context(), &egress.Batch{Items: []egress.Item{item}})
		}
		return err
	}
	for send("far") == nil {
	}
	if err := send("near"); err != nil || b.Room() {
		t.Errorf("got %v, with room: %v", err, b.Room())
	}
}
