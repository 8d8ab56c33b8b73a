package egress

import (
	"context"
	"slices"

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
	return eachPage(b, egress, func(_ string, page []Letter) (bool, error) {
		return !slices.ContainsFunc(page, func(l Letter) bool { return !visit(l) }), nil
	})
}

// DropLetters deletes the unwanted parked messages and dead letters of an egress that is
// not running. It returns how many.
func DropLetters(ctx context.Context, b *buffer.Buffer, egress string, unwanted func(Letter) bool) (dropped int, err error) {
	err = eachPage(b, egress, func(queue string, page []Letter) (bool, error) {
		var batch buffer.Batch
		page = slices.DeleteFunc(page, func(l Letter) bool { return !unwanted(l) })
		for _, l := range page {
			batch.Remove(queue, l.Number)
			l.unlist(&batch, egress)
		}
		if err := b.Write(ctx, &batch); err != nil {
			return false, err
		}
		dropped += len(page)
		return true, nil
	})
	return dropped, err
}

func eachPage(b *buffer.Buffer, egress string, visit func(queue string, page []Letter) (more bool, err error)) error {
	for _, queue := range b.Queues(stored(egress, "")) {
		for after := uint64(0); ; {
			items, err := b.Items(queue, after, sweepItems, sweepBytes)
			if err != nil {
				return err
			}
			if len(items) == 0 {
				break
			}
			var page []Letter
			for _, item := range items {
				letter, err := parseLetter(item.Data)
				letter.Number, after = item.Number, item.Number
				if err == nil {
					page = append(page, letter)
				}
			}
			more, err := visit(queue, page)
			if err != nil || !more {
				return err
			}
		}
	}
	return nil
}
