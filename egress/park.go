package egress

import (
	"context"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"strings"

	"sluice/buffer"
	"sluice/internal/message"
)

const (
	// unfiled is the topic of the queue that retried dead letters are put in.
	unfiled = ""

	maxParked      = 100_000 // messages in one lane of one egress
	maxKnownTopics = 1 << 16
)

func (ln *lane) parkedQueue(topic string) string {
	return ln.parked + topic
}

func (ln *lane) parkedTopics() []string {
	topics := ln.buffer.Queues(ln.parked)
	for i, queue := range topics {
		topics[i] = queue[len(ln.parked):]
	}
	return topics
}

func (ln *lane) hold(seq uint64) {
	if !ln.holding {
		ln.holding = true
		ln.cursor.Hold(seq)
	}
}

// unhold ends the hold, if nothing is parked any more.
func (ln *lane) unhold() {
	if ln.holding && len(ln.parkedTopics()) == 0 {
		ln.holding = false
		ln.cursor.Hold(0)
	}
}

// roomToPark keeps parking to a third of the store, which subscribers need too.
func (d *delivery) roomToPark(topic string) error {
	b := d.buffer
	items, bytes := 0, int64(0)
	for _, queue := range b.Queues(d.lane.parked) {
		n, size := b.QueueSize(queue)
		items, bytes = items+n, bytes+size
	}
	if items < maxParked && bytes < b.Stats().StoreLimit/3 && b.Room() {
		return nil
	}
	d.loop.mu.Lock()
	defer d.loop.mu.Unlock()
	return fmt.Errorf("%d messages are parked and there is no room for more, so the lane waits for topic %q: %s", items, topic, d.lane.missing[topic])
}

// probe asks about the entries' topics that the session knows nothing of. One that
// has parked messages stays unavailable until unpark has sent them.
func (d *delivery) probe(ctx context.Context, entries []entry) error {
	if _, ok := d.session.(Prober); !ok {
		return nil
	}
	if len(d.available) > maxKnownTopics {
		maps.DeleteFunc(d.available, func(_ string, available bool) bool { return available })
	}
	var topics []string
	for i := range entries {
		e := &entries[i]
		if _, known := d.available[e.Topic]; !known && e.fault == nil && !e.expired && !d.lane.diverted[e.Mark] {
			topics = append(topics, strings.Clone(e.Topic))
			d.available[topics[len(topics)-1]] = false
		}
	}
	found, err := d.find(ctx, topics)
	for _, topic := range found {
		d.available[topic] = true
	}
	return err
}

// find returns those of the topics that are there, and notes why the rest are not.
func (d *delivery) find(ctx context.Context, topics []string) ([]string, error) {
	prober, ok := d.session.(Prober)
	if !ok || len(topics) == 0 {
		return topics, nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	missing, err := prober.Missing(ctx, topics)
	if err != nil {
		return nil, err
	}
	d.loop.mu.Lock()
	defer d.loop.mu.Unlock()
	return slices.DeleteFunc(topics, func(topic string) bool {
		reason := missing[topic]
		if reason == nil {
			delete(d.lane.missing, topic)
			return false
		}
		if _, known := d.lane.missing[topic]; !known && len(d.lane.missing) < listedParked {
			d.loop.log.Warn("parking a topic's messages; the other topics flow", "topic", topic, "lane", d.lane.id, "cause", reason)
		}
		d.lane.missing[topic] = reason.Error()
		return true
	}), nil
}

// unpark sends the parked messages whose topics have appeared. The lane waits
// meanwhile, so that none of a topic's newer messages overtakes them.
func (d *delivery) unpark(ctx, stop context.Context) error {
	topics := d.lane.parkedTopics()
	for _, topic := range topics {
		if _, known := d.available[topic]; !known || topic == unfiled {
			if err := d.workThrough(ctx, stop, topic, false); err != nil {
				return err
			}
		}
	}
	d.lane.reviewed = true

	topics = slices.DeleteFunc(d.lane.parkedTopics(), func(topic string) bool { return topic == unfiled })
	for _, topic := range topics {
		d.available[topic] = false
	}
	found, err := d.find(stop, topics)
	if err != nil {
		return err
	}
	for _, topic := range found {
		if err := d.workThrough(ctx, stop, topic, true); err != nil {
			return err
		}
		d.available[topic] = true
	}

	// Forget the missing topics that nothing waits for, so that they are asked about anew.
	waiting := d.lane.parkedTopics()
	idle := func(topic string) bool { _, found := slices.BinarySearch(waiting, topic); return !found }
	maps.DeleteFunc(d.available, func(topic string, available bool) bool { return !available && idle(topic) })
	d.loop.mu.Lock()
	maps.DeleteFunc(d.lane.missing, func(topic, _ string) bool { return idle(topic) })
	d.loop.mu.Unlock()
	d.lane.unhold()
	return nil
}

// workThrough renders a topic's parked messages by today's routes. It takes out
// those that the receiver has, that have expired or that it will never take, and
// moves those that now go to another topic. If the topic is there it sends the
// rest. Each queue is a run of its own in the receiver's cursor.
func (d *delivery) workThrough(ctx, stop context.Context, topic string, there bool) error {
	queue := d.lane.parkedQueue(topic)
	hash := fnv.New64a()
	hash.Write([]byte(queue))
	for after := uint64(0); ; {
		if err := stop.Err(); err != nil {
			return err
		}
		limit, _ := d.lane.batchLimit(d.terms)
		parked, err := d.buffer.Items(queue, after, limit, d.terms.Bytes)
		if err != nil {
			return stall{err}
		}
		if len(parked) == 0 {
			return nil
		}
		var batch buffer.Batch
		var items []Item
		for _, s := range parked {
			if s.Run != parked[0].Run {
				break
			}
			after = s.Number
			item, stays, err := d.refile(stop, &batch, s.Data, topic, message.Mark{Run: s.Run ^ hash.Sum64(), Place: s.Number})
			if err != nil {
				return stall{err}
			}
			if stays {
				items = append(items, item)
			}
			if !stays || there {
				batch.Remove(queue, s.Number)
			}
		}
		if there && len(items) > 0 {
			// The lane's cursor is saved first, since its run may now be forgotten.
			if err := d.save(ctx); err != nil {
				return err
			}
			if err := d.send(ctx, items, flight{end: d.passed}); err != nil {
				return err
			}
			if err := d.flush(ctx); err != nil {
				return err
			}
		}
		if err := d.lane.write(ctx, &batch); err != nil {
			return stall{err}
		}
		if !there && d.lane.reviewed && len(items) > 0 {
			return nil // what follows was rendered by these routes, and has not been sent
		}
	}
}

// refile decides about one parked message. Unless it stays in its topic's queue,
// the batch gets whatever takes its place.
func (d *delivery) refile(ctx context.Context, batch *buffer.Batch, data []byte, topic string, mark message.Mark) (item Item, stays bool, err error) {
	l, err := parseLetter(data)
	if err != nil || d.terms.Cursor.Covers(mark) {
		return item, false, err
	}
	if err := d.followRoutes(ctx); err != nil {
		return item, false, err
	}
	var entries []entry
	if route := d.table.Route(l.Route); route != nil {
		d.targets = d.targets[:0]
		entries = d.render(nil, route, l.Message)
	}
	if l.part != everyPart && len(entries) > 0 && entries[0].fault == nil {
		entries = slices.DeleteFunc(entries, func(e entry) bool { return e.target.Part != l.part })
	}
	if len(entries) == 0 {
		fault := fmt.Errorf("route %q no longer sends it to this egress", l.Route)
		entries = []entry{unrendered(l.Message, l.Route, fault)}
	}
	for i := range entries {
		e := &entries[i]
		e.Mark = mark
		if err := d.judge(ctx, e, d.buffer.Now()); err != nil {
			return item, false, err
		}
		switch {
		case e.leftOut():
			batch.Then(func(buffer.Receipt) { d.countLeftOut(e) })
		case e.fault != nil:
			d.deadLetter(batch, e)
		case e.Topic == topic && len(entries) == 1:
			return e.Item, true, nil
		default:
			batch.Push(d.letterOf(e).append(nil), d.lane.parkedQueue(e.Topic))
		}
	}
	return item, false, nil
}
