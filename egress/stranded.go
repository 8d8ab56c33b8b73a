package egress

import (
	"context"

	"sluice/buffer"
)

// Stranded counts the parked messages and dead letters that each egress has in
// the buffer, whether or not the config still names it.
func Stranded(b *buffer.Buffer) map[string]int {
	counts := map[string]int{}
	for _, queue := range b.Queues(storePrefix) {
		if name, ok := owner(queue); ok {
			n, _ := b.QueueSize(queue)
			counts[name] += n
		}
	}
	return counts
}

// Abandon deletes the parked messages, dead letters and pause of an egress that is not running.
func Abandon(ctx context.Context, b *buffer.Buffer, egress string) error {
	var batch buffer.Batch
	for _, queue := range b.Queues(stored(egress, "")) {
		batch.Drop(queue)
	}
	batch.DeletePrefix(stored(egress, ""))
	return b.Write(ctx, &batch)
}

// Letters visits an egress's parked messages and dead letters until visit returns false. It
// passes over any that cannot be read. A letter that moves meanwhile may be visited twice, or not at all.
func Letters(b *buffer.Buffer, egress string, visit func(Letter) bool) error {
	for _, queue := range b.Queues(stored(egress, "")) {
		for after := uint64(0); ; {
			items, err := b.Items(queue, after, sweepItems, sweepBytes)
			if err != nil {
				return err
			}
			if len(items) == 0 {
				break
			}
			for _, item := range items {
				letter, err := parseLetter(item.Data)
				letter.Number, after = item.Number, item.Number
				if err == nil && !visit(letter) {
					return nil
				}
			}
		}
	}
	return nil
}
