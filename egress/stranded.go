package egress

import (
	"cmp"
	"context"
	"strings"

	"sluice/buffer"
)

// A Diversion is an egress's dead letters, or what it has parked for one topic in one lane.
// It is read from the buffer alone, so the config need not have the egress.
type Diversion struct {
	Egress   string
	Dead     bool
	Topic    string // that is missing; empty for dead letters, and for those that are being retried
	Messages int

	buffer *buffer.Buffer
	queue  string
}

// Diversions lists those of every egress.
func Diversions(b *buffer.Buffer) (all []Diversion) {
	for _, queue := range b.Queues(storePrefix) {
		name, ok := owner(queue)
		if !ok {
			continue
		}
		d := Diversion{Egress: name, buffer: b, queue: queue}
		d.Messages, _ = b.QueueSize(queue)
		laneAndTopic, parked := strings.CutPrefix(queue, stored(name, "parked/"))
		if parked {
			_, d.Topic, _ = strings.Cut(laneAndTopic, "/")
		}
		d.Dead = !parked
		all = append(all, d)
	}
	return all
}

// Letters visits the letters until visit returns false. One that cannot be read has only its Number.
func (d Diversion) Letters(visit func(Letter) bool) error {
	for after := uint64(0); ; {
		items, err := d.buffer.Items(d.queue, after, sweepItems, sweepBytes)
		if err != nil || len(items) == 0 {
			return err
		}
		for _, item := range items {
			letter, err := parseLetter(item.Data)
			if err != nil {
				letter = Letter{}
			}
			letter.Number, after = item.Number, item.Number
			if !visit(letter) {
				return nil
			}
		}
	}
}

// Abandon deletes the letters whose Route is chosen. The egress must not be running.
func (d Diversion) Abandon(ctx context.Context, chosen func(ref string) bool) (n uint64, err error) {
	var batch buffer.Batch
	readErr := d.Letters(func(l Letter) bool {
		if chosen(l.Route) {
			batch.Remove(d.queue, l.Number)
			if l.Message != nil {
				l.unlist(&batch, d.Egress)
			}
			n++
		}
		if batch.Size() >= sweepBytes {
			err = d.buffer.Write(ctx, &batch)
		}
		return err == nil
	})
	if readErr != nil || err != nil {
		return n, cmp.Or(readErr, err)
	}
	return n, d.buffer.Write(ctx, &batch)
}

// Forget deletes the state of an egress that is not running, and for which nothing waits.
func Forget(ctx context.Context, b *buffer.Buffer, egress string) error {
	var batch buffer.Batch
	batch.DeletePrefix(stored(egress, ""))
	return b.Write(ctx, &batch)
}
