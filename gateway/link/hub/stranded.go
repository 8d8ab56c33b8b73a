package hub

import (
	"context"
	"strings"

	"sluice/buffer"
)

// Queued counts the commands that wait in a buffer, by the name of their link ingress.
func Queued(b *buffer.Buffer) map[string]int {
	counts := map[string]int{}
	for _, queue := range b.Queues(storePrefix) {
		items, _ := b.QueueSize(queue)
		name, _, _ := strings.Cut(strings.TrimPrefix(queue, storePrefix), "/")
		counts[name] += items
	}
	return counts
}

// Abandon deletes the commands of a link ingress that is not running.
func Abandon(ctx context.Context, b *buffer.Buffer, name string) error {
	var batch buffer.Batch
	for _, queue := range b.Queues(storePrefix + name + "/") {
		batch.Drop(queue)
	}
	return b.Write(ctx, &batch)
}
