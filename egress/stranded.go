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
