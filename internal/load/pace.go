package load

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
)

// A Timing is when each message of a paced load was sent and acknowledged.
type Timing struct {
	Sent, Acked []time.Time
}

// SentAt returns when the message with this payload was sent.
func (t *Timing) SentAt(payload []byte) (at time.Time, known bool) {
	if _, n := identify(payload); n >= 0 && n < len(t.Sent) {
		return t.Sent[n], true
	}
	return at, false
}

// Pace has the devices take turns to send Count messages each, at Rate and QoS 1, and
// returns when all are acknowledged. It is for timing: the schedule takes no notice of
// acks, so a server that stalls is charged for every message that it keeps waiting.
// Devices, Count, Rate and Size must be set. A lost connection is an error.
func (f Fleet) Pace(ctx context.Context) (*Timing, error) {
	total := f.Devices * f.Count
	t := &Timing{Sent: make([]time.Time, total), Acked: make([]time.Time, total)}
	group, ctx := errgroup.WithContext(ctx)
	clients, names, topics := make([]*Client, f.Devices), make([]string, f.Devices), make([]string, f.Devices)
	for i := range clients {
		names[i] = fmt.Sprint("paced-", i)
		topics[i] = "telemetry/" + names[i] + "/data"
		c, err := f.Login.connect(ctx, f.Addr, names[i], false)
		if err != nil {
			return nil, err
		}
		defer c.Close()
		clients[i] = c
	}
	for i, c := range clients {
		group.Go(func() error {
			for seq := range f.Count {
				frame, err := c.reader.Read()
				if err != nil {
					return err
				}
				t.Acked[seq*f.Devices+i] = time.Now()
				var ack mqtt.Ack
				if ack.Decode(frame, version) != nil || ack.Type != mqtt.PUBACK || ack.ID != packetID(seq) {
					return fmt.Errorf("%w with a %v out of turn", errProtocol, frame.Type())
				}
			}
			return nil
		})
	}
	group.Go(func() error {
		var out, payload []byte
		start, gap := time.Now(), float64(time.Second)/f.Rate/float64(f.Devices)
		for n := range total {
			i := n % f.Devices
			payload = AppendPayload(payload[:0], names[i], n, f.Size)
			p := mqtt.Publish{ID: packetID(n / f.Devices), Message: message.Message{Topic: topics[i], QoS: 1, Payload: payload}}
			out = p.Append(out[:0], version)
			sleepUntil(start.Add(time.Duration(float64(n) * gap)))
			t.Sent[n] = time.Now()
			if err := clients[i].write(out); err != nil {
				return err
			}
		}
		return nil
	})
	return t, group.Wait()
}

// sleepUntil goes to the kernel, since Go's own timers wake up to a millisecond late.
// That would bunch the messages, and flatter a server that syncs them in groups.
func sleepUntil(due time.Time) {
	for wait := time.Until(due); wait > 0; wait = time.Until(due) {
		timeout := unix.NsecToTimeval(wait.Nanoseconds())
		_, _ = unix.Select(0, nil, nil, nil, &timeout) // a signal only ends it early
	}
}
