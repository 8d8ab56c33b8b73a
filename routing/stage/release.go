package stage

import (
	"context"
	"slices"

	"sluice/buffer"
	"sluice/internal/message"
	"sluice/routing"
)

// ReleaseQueued gives up the messages that wait in the queue for a route's steps, and counts them. The queue must not be running.
func ReleaseQueued(ctx context.Context, b *buffer.Buffer, route *routing.History) (messages uint64, err error) {
	var refs []string
	for _, version := range route.Versions {
		if len(version.Steps) > 0 {
			refs = append(refs, version.Ref())
		}
	}
	queue := routing.Stage(routing.Queue)
	for lane := range message.Lanes {
		n, err := countWaiting(b.Cursor(queue, lane), refs)
		if err != nil {
			return 0, err
		}
		messages += n
	}
	for i := 0; messages > 0 && err == nil && i < len(refs); i++ {
		err = b.Release(ctx, queue, refs[i])
	}
	return messages, err
}

func countWaiting(cursor *buffer.Cursor, refs []string) (n uint64, err error) {
	released, err := cursor.Released()
	if err != nil {
		return 0, err
	}
	reader := cursor.Reader()
	defer reader.Close()
	for m := new(message.Message); ; {
		record, found, err := reader.Next(m)
		if err != nil || !found {
			return n, err
		}
		if slices.ContainsFunc(record.Routes, func(ref string) bool { return slices.Contains(refs, ref) && record.Seq > released[ref] }) {
			n++
		}
	}
}
