package egress

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"

	"sluice/buffer"
	"sluice/internal/message"
)

const (
	// unfiled is the topic of the queue that retried dead letters are put in.
	unfiled = ""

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

func (d *delivery) roomToPark(topic string) error {
	if RoomToQueue(d.buffer, d.lane.parked) {
		return nil
	}
	d.loop.mu.Lock()
	defer d.loop.mu.Unlock()
	return fmt.Errorf("the buffer has no room to park more messages, so the lane waits for topic %q: %s; or raise buffer.max_size", topic, d.lane.missing[topic])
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
		if _, known := d.available[e.Topic]; !known && !e.received && !e.elsewhere && e.fault == nil && !e.expired && !d.lane.diverted[e.Mark] {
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
		if reason == nil { // It may yet be tried in vain, so its reason stays until unpark has sent its messages.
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
	if err := d.reviewParked(stop); err != nil {
		return err
	}
	topics := d.lane.parkedTopics()
	for _, topic := range topics {
		// Retried letters have no topic, so a sweep files them all.
		if _, known := d.available[topic]; !known || topic == unfiled {
			if err := d.parkedQueue(topic, false).Sweep(stop); err != nil {
				return err
			}
		}
	}

	topics = slices.DeleteFunc(d.lane.parkedTopics(), func(topic string) bool { return topic == unfiled })
	for _, topic := range topics {
		d.available[topic] = false
	}
	if d.holesPending() {
		return nil
	}
	found, err := d.find(stop, topics)
	if err != nil {
		return err
	}
	for _, topic := range found {
		if err := d.sendParked(ctx, stop, topic); err != nil {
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
	d.closeGaps(unfiled)
	return nil
}

func (ln *lane) reviewedKey() string { return stored(ln.loop.opts.Name, "reviewed/"+ln.id.String()) }

func (d *delivery) routesDigest() []byte {
	return binary.LittleEndian.AppendUint32(nil, d.sender.routing)
}

// reviewParked renders all that is parked again, once after each change of routes, so that a
// corrected template moves it. The routes that last did so are on disk: there may be millions
// of messages, and the lane waits meanwhile.
func (d *delivery) reviewParked(ctx context.Context) error {
	if d.lane.reviewed {
		return nil
	}
	last, found, err := d.buffer.Get(d.lane.reviewedKey())
	if err != nil {
		return stall{err}
	}
	if bytes.Equal(last, d.routesDigest()) {
		d.lane.reviewed = true
		return nil
	}
	var batch buffer.Batch
	if found { // A review that is cut short leaves messages of both sets of routes.
		batch.Delete(d.lane.reviewedKey())
	}
	if err := write(d.buffer, &batch); err != nil {
		return err
	}
	topics := d.lane.parkedTopics()
	for _, topic := range topics {
		if err := d.parkedQueue(topic, false).review(ctx); err != nil {
			return err
		}
	}
	if len(topics) > 0 {
		batch.Put(d.lane.reviewedKey(), d.routesDigest())
	}
	d.lane.reviewed = true
	return write(d.buffer, &batch)
}

// sendParked empties the queue of a topic that is there.
func (d *delivery) sendParked(ctx, stop context.Context, topic string) error {
	// The lane's cursor is saved first, since the receiver may now forget its runs.
	if len(d.lane.runs) > 0 {
		if err := d.save(ctx); err != nil {
			return err
		}
	}
	if err := d.parkedQueue(topic, true).send(ctx, stop, d.sender); err != nil {
		return err
	}
	return d.save(ctx)
}

// parkedQueue reads a topic's parked messages, to send them or only to sort them.
func (d *delivery) parkedQueue(topic string, sending bool) *Queue {
	name := d.lane.parkedQueue(topic)
	var sites *siteBatch
	var staying []Letter
	sort := func(ctx context.Context, page []Queued, instead *buffer.Batch) (items []Item, err error) {
		sites, staying = nil, staying[:0]
		if sending { // Only then is nothing in flight, as a Ledger needs.
			sites = d.newSiteBatch()
		}
		for _, queued := range page {
			e, letter, err := d.refile(ctx, instead, topic, queued, sites, len(items))
			if err != nil {
				return nil, err
			}
			if e == nil {
				continue
			}
			if err := d.chainLetter(e); err != nil {
				return nil, err
			}
			items, staying = append(items, e.Item), append(staying, letter)
			sites.noteLetter(e, len(items))
			d.gaps.interrupt(queued.Mark.Run, anyTopic)
		}
		d.stageGaps(instead)
		if !sending || instead.Size() > 0 {
			return items, nil
		}
		rest, err := d.buffer.Items(name, page[len(page)-1].Mark.Place, 1, 1)
		if err == nil && len(rest) == 0 {
			d.closeGaps(topic)
		}
		return items, err
	}
	return &Queue{
		Buffer: d.buffer, Name: name, Sort: sort, fit: d.wholeLetters,
		sending:  func(f *flight) { sites.join(f) },
		removing: func(batch *buffer.Batch, i int) { staying[i].unlist(batch, d.loop.opts.Name) },
	}
}

// closeGaps drops the gaps whose messages are all delivered once this topic's queue is.
func (d *delivery) closeGaps(topic string) {
	if d.gaps == nil || len(d.gaps.list) == 0 {
		return
	}
	// The dead letters are counted first, since a retry moves them to a parked queue.
	dead, _ := d.buffer.QueueSize(d.loop.deadQueue())
	others := slices.DeleteFunc(d.lane.parkedTopics(), func(other string) bool { return other == topic && topic != unfiled })
	passed := d.sender.end.Seq()
	d.gaps.remove(func(g gap) bool {
		if g.queue == "" {
			return dead+len(others) == 0
		}
		if _, found := slices.BinarySearch(others, g.queue); found {
			return false
		}
		// If nothing followed the gap, the receiver's cursor has yet to cover it.
		if g.to>>message.PartBits < passed {
			d.sender.sent = d.sender.sent.With(message.Mark{Run: g.run, Place: g.to})
		}
		return true
	})
}

// refile renders a parked message by the newest version that it can. It stays in its topic's queue
// unless the receiver has it, it has expired, it will never be taken, or it now goes to another topic.
// If it stays, refile returns its entry. Otherwise the batch gets whatever takes its place.
func (d *delivery) refile(ctx context.Context, batch *buffer.Batch, topic string, queued Queued, sites *siteBatch, items int) (*entry, Letter, error) {
	egress := d.loop.opts.Name
	l, unreadable := parseLetter(queued.Data)
	if d.terms.Cursor.Covers(queued.Mark) && !d.missed(&entry{Item: Item{Mark: queued.Mark}}) {
		d.gaps.interrupt(queued.Mark.Run, anyTopic)
		l.unlist(batch, egress)
		return nil, l, nil
	}
	if unreadable != nil {
		batch.Push(queued.Data, d.loop.deadQueue()) // where it can be seen, and dropped
		return nil, l, nil
	}
	if err := d.followRoutes(ctx); err != nil {
		return nil, l, err
	}
	entries := d.renderLetter(l)
	for i := range entries {
		e := &entries[i]
		e.Mark = queued.Mark
		if err := d.judge(ctx, e, d.buffer.Now()); err != nil {
			return nil, l, err
		}
		if err := d.consultLetter(ctx, sites, e); err != nil {
			return nil, l, err
		}
	}
	if e := &entries[0]; len(entries) == 1 && e.Topic == topic && e.fault == nil && !e.expired && !e.missed && !e.elsewhere {
		return e, l, nil
	}
	l.unlist(batch, egress)
	for i := range entries {
		e := &entries[i]
		switch {
		case e.twin:
			// Its sender must hear that it is set aside until the other letter is delivered.
			d.letterOf(e).push(batch, egress, d.lane.parkedQueue(topic))
			continue
		case e.elsewhere:
			sites.noteLetter(e, items)
			batch.Then(func(buffer.Receipt) { d.loop.retries.note(l.Message.Retry, delivered, "") })
			continue
		case e.leftOut():
			batch.Then(func(buffer.Receipt) { d.countLeftOut(e) })
			sites.noteLetter(e, items)
			continue
		case e.fault != nil:
			d.deadLetter(batch, e)
		default:
			d.letterOf(e).push(batch, egress, d.lane.parkedQueue(e.Topic))
		}
		if topic != unfiled {
			d.gaps.moved(topic)
			d.gaps.add(e.Mark, anyTopic, 0, "")
		}
	}
	return nil, l, nil
}
