package broker

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
)

// What a Stream keeps in the buffer. An item's number is zero for a message that is not stored.
//
//	state  broker/t/STREAM/        its queue's topic; the event up to which it was read, once it is closed
//	       broker/t/STREAM/EVENT   from that event on (16 hex digits): their bytes, and their items' numbers
const streamPrefix = statePrefix + "t/"

// recordsLast is how long a client may stay away and still be spared what it has read.
const recordsLast = 7 * 24 * time.Hour

func streamKey(id string) string               { return streamPrefix + id + "/" }
func recordKey(id string, first uint64) string { return fmt.Sprintf("%s%016x", streamKey(id), first) }

func (s *Stream) saveHeader(batch *buffer.Batch, read uint64) {
	batch.Put(streamKey(s.id), binary.AppendUvarint(message.AppendField([]byte{formatVersion}, s.topic), read))
}

// streamHeader gives an empty topic for a stream that is not known.
func (b *Broker) streamHeader(id string) (topic string, read uint64, err error) {
	value, _, err := b.buf.Get(streamKey(id))
	f := fields(value)
	topic, read = f.Text(), f.Uvarint()
	if f.Short {
		return "", 0, err
	}
	return topic, read, err
}

// A streamRecord says which items of a queue a run of events was.
type streamRecord struct {
	first uint64
	bytes int64
	items []uint64
}

func (r *streamRecord) end() uint64 { return r.first + uint64(len(r.items)) }

func (r *streamRecord) save(batch *buffer.Batch, id string) {
	value := binary.AppendUvarint([]byte{formatVersion}, uint64(r.bytes))
	for _, item := range r.items {
		value = binary.AppendUvarint(value, item)
	}
	batch.Put(recordKey(id, r.first), value)
}

func decodeRecord(first uint64, value []byte) (streamRecord, error) {
	f := fields(value)
	r := streamRecord{first: first, bytes: int64(f.Uvarint())}
	for len(f.Rest) > 0 && !f.Short {
		r.items = append(r.items, f.Uvarint())
	}
	if f.Short || len(r.items) == 0 || r.bytes < 0 {
		return r, fmt.Errorf("the record of a stream's events is missing, or %w", errFormat)
	}
	return r, nil
}

func (b *Broker) streamRecord(id string, first uint64) (streamRecord, error) {
	value, _, err := b.buf.Get(recordKey(id, first))
	if err != nil {
		return streamRecord{}, err
	}
	return decodeRecord(first, value)
}

// streamRecords passes over a record that cannot be read. Its events then come again.
func (b *Broker) streamRecords(id string, visit func(streamRecord) error) error {
	return b.buf.Scan(streamKey(id), func(key string, value []byte) error {
		first, notRecord := strconv.ParseUint(strings.TrimPrefix(key, streamKey(id)), 16, 64)
		r, unreadable := decodeRecord(first, value)
		if notRecord == nil && unreadable == nil {
			return visit(r)
		}
		return nil
	})
}

// streamItems returns, sorted, the items that were the events from one number and before another.
func (b *Broker) streamItems(id string, from, before uint64) (items []uint64, err error) {
	if from >= before {
		return nil, nil
	}
	err = b.streamRecords(id, func(r streamRecord) error {
		for i, item := range r.items {
			if event := r.first + uint64(i); item != 0 && from <= event && event < before {
				items = append(items, item)
			}
		}
		return nil
	})
	slices.Sort(items)
	return items, err
}

func removeItems(batch *buffer.Batch, topic string, items []uint64) {
	for _, item := range items {
		if item != 0 {
			batch.Remove(queuePrefix+topic, item)
		}
	}
}

// storedStreams calls visit with the id of each stream that has anything on disk.
func (b *Broker) storedStreams(visit func(id string) error) error {
	for from := ""; ; {
		id := ""
		err := b.buf.ScanKeys(streamPrefix, from, func(key string) error {
			id, _, _ = strings.Cut(strings.TrimPrefix(key, streamPrefix), "/")
			return buffer.StopScan
		})
		if err != nil || id == "" {
			return err
		}
		if err := visit(id); err != nil {
			return err
		}
		from = streamKey(id) + "\xff"
	}
}

// finishStreams takes out of their queues the events that were read just before Sluice
// stopped. It must run before any consumer connects.
func (b *Broker) finishStreams() error {
	return b.storedStreams(func(id string) error {
		topic, read, err := b.streamHeader(id)
		if err != nil || read == 0 {
			return err
		}
		items, err := b.streamItems(id, 0, read+1)
		if err != nil {
			return err
		}
		return b.confirm(topic, items, func(*buffer.Batch) {})
	})
}

// sweepStreams deletes the records that can spare no client anything, since their items
// have left the queue, and those whose client has stayed away too long.
func (b *Broker) sweepStreams() {
	b.streams.mu.Lock()
	defer b.streams.mu.Unlock()
	now, idle := b.buf.Now(), map[string]int64{}
	err := b.storedStreams(func(id string) error {
		if b.streams.byID[id] != nil {
			return nil
		}
		since, known := b.streams.idle[id]
		if !known {
			since = now
		}
		useful, err := b.namesWaitingItems(id)
		if useful && time.Duration(now-since) < recordsLast {
			idle[id] = since
		} else if err == nil {
			b.writeBehind(func(batch *buffer.Batch) { batch.DeletePrefix(streamKey(id)) })
		}
		return err
	})
	b.streams.idle = idle
	if err != nil {
		b.log.Error("cannot read which events consumers were sent", "error", err)
	}
}

func (b *Broker) namesWaitingItems(id string) (names bool, err error) {
	topic, _, err := b.streamHeader(id)
	if err != nil {
		return false, err
	}
	oldest, err := b.buf.Items(queuePrefix+topic, 0, 1, 1)
	if err != nil || len(oldest) == 0 {
		return false, err
	}
	err = b.streamRecords(id, func(r streamRecord) error {
		names = slices.Max(r.items) >= oldest[0].Number
		if names {
			return buffer.StopScan
		}
		return nil
	})
	return names, err
}
