package buffer

import (
	"math"
	"slices"
	"strings"
)

// An Item is one entry of a queue. Numbers rise in the order of pushing, over all
// queues and all runs, so Run and Number make a message.Mark.
type Item struct {
	Run, Number uint64
	Data        []byte
}

// Items reads the start of what a queue holds after the item numbered after: at
// most maxItems, and no more once they come to maxBytes.
func (b *Buffer) Items(queue string, after uint64, maxItems, maxBytes int) (items []Item, err error) {
	for bytes, more := 0, true; more && len(items) < maxItems && (bytes < maxBytes || len(items) == 0); {
		var page []Item
		page, more, err = b.store.itemPage(queue, after, min(maxItems-len(items), lastScanPage), maxBytes-bytes)
		if err != nil {
			return nil, err
		}
		if items == nil {
			items = page[:0]
		}
		for _, item := range page {
			after = item.Number
			if item.Data == nil {
				b.forget(op{kind: opRemove, name: queue, number: item.Number})
				continue
			}
			items, bytes = append(items, item), bytes+len(item.Data)
		}
	}
	return items, nil
}

// itemPage gives no data for an item that is damaged.
func (s *store) itemPage(queue string, after uint64, maxItems, maxBytes int) (items []Item, more bool, err error) {
	s.beginReading()
	defer s.endReading()
	var page []found
	err = s.view(func(x *index) {
		page, more = nil, false
		bytes := int64(0)
		x.items(queue, after+1, func(e entry) bool {
			page, bytes = append(page, s.locate("", e)), bytes+int64(e.blob.size)
			more = len(page) == maxItems || bytes >= int64(maxBytes)
			return !more
		})
	})
	items = slices.Grow(items, len(page))
	for i := 0; err == nil && i < len(page); i++ {
		var item Item
		item, _, err = s.read(page[i])
		item.Number = page[i].number
		items = append(items, item)
	}
	return items, more, err
}

// forget has the next commit take something damaged out of the index.
func (b *Buffer) forget(o op) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pending[storeLog] = o.append(b.pending[storeLog])
	b.wake(soon)
}

// QueueSize returns how many items a queue holds, and the bytes of their data.
func (b *Buffer) QueueSize(queue string) (items int, bytes int64) {
	// An error here stops the buffer, which reports it.
	_ = b.store.view(func(x *index) {
		sum := x.queueSize(queue)
		items, bytes = int(min(sum.Count, math.MaxInt)), sum.Size
	})
	return items, bytes
}

// Queues lists, in order, the queues that have the prefix and are not empty.
func (b *Buffer) Queues(prefix string) (queues []string) {
	for from := prefix; ; {
		var queue string
		var ok bool
		err := b.store.view(func(x *index) { queue, ok = x.nextQueue(from) })
		if err != nil || !ok || !strings.HasPrefix(queue, prefix) {
			return queues
		}
		queues, from = append(queues, queue), queue+"\x00"
	}
}

// Watch has f called after each synced commit that pushed to the queue. The
// committer calls it, so it must be quick, and must not wait for the buffer.
func (b *Buffer) Watch(queue string, f func()) (stop func()) {
	s := b.store
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchers[queue] = append(s.watchers[queue], &f)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.watchers[queue] = slices.DeleteFunc(s.watchers[queue], func(g *func()) bool { return g == &f })
		if len(s.watchers[queue]) == 0 {
			delete(s.watchers, queue)
		}
	}
}
