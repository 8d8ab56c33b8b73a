package hub

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"sluice/buffer"
	"sluice/egress"
	shared "sluice/gateway/link"
	"sluice/internal/config"
	"sluice/internal/link"
	"sluice/internal/message"
)

const (
	storePrefix   = "link/"
	queuedVersion = 1 // the first byte of a queued command; its stored form follows
	sweepInterval = 30 * time.Second

	// How much of a queue is sent at a time.
	batchItems, batchBytes = 256, 256 << 10
)

// An Outbox is the Destination that a link ingress also is. It moves each command
// to a queue of its site's own, so that no site waits for another, and sends it
// from there whenever the site is connected. It keeps in the buffer:
//
//	link/NAME/queue/SITE/LANE   the queues
//	link/NAME/queued/LANE       the cursor of what has been queued
type Outbox struct {
	cfg    QueueConfig
	buffer *buffer.Buffer
	prefix string
	log    *slog.Logger

	end     context.CancelFunc
	sweeper sync.WaitGroup
	sent    atomic.Uint64
	taken   taken

	mu      sync.Mutex // guards the rest
	expired map[string]uint64
	served  map[string]int // links being served, by site
}

// NewOutbox returns the outbox of the link ingress of this name.
func NewOutbox(cfg QueueConfig, name string, b *buffer.Buffer, log *slog.Logger) *Outbox {
	o := &Outbox{cfg: cfg, buffer: b, prefix: storePrefix + name + "/", log: log, expired: map[string]uint64{}, served: map[string]int{}}
	o.taken.sites = map[string][]takenCommand{}
	var ctx context.Context
	ctx, o.end = context.WithCancel(context.Background())
	o.sweeper.Go(func() {
		for shared.Sleep(ctx, sweepInterval) {
			o.sweep(ctx)
		}
	})
	return o
}

// Close stops the outbox's own work. Its links are the ingress's to close.
func (o *Outbox) Close() error {
	o.end()
	o.sweeper.Wait()
	return nil
}

func (o *Outbox) queue(site string, lane message.Lane) string {
	return o.prefix + "queue/" + site + "/" + lane.String()
}

func (o *Outbox) siteOf(queue string) string {
	site, _, _ := strings.Cut(strings.TrimPrefix(queue, o.prefix+"queue/"), "/")
	return site
}

// Tally calls visit with how many of a site's commands wait, and how many have
// expired. It may do so several times for one site: add the numbers up.
func (o *Outbox) Tally(visit func(site string, waiting int, expired uint64)) {
	for _, queue := range o.buffer.Queues(o.prefix + "queue/") {
		items, _ := o.buffer.QueueSize(queue)
		visit(o.siteOf(queue), items, 0)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for site, n := range o.expired {
		visit(site, 0, n)
	}
}

// Commands sums up all the sites' commands, without FirstExpires.
func (o *Outbox) Commands() (all link.Commands) {
	o.Tally(func(_ string, waiting int, expired uint64) {
		all.Waiting, all.Expired = all.Waiting+waiting, all.Expired+expired
	})
	all.Sent = o.sent.Load()
	return all
}

// FirstExpires returns Commands.FirstExpires. It reads the disk, so it looks at a few queues only.
func (o *Outbox) FirstExpires() (first time.Time) {
	const mostQueues = 32
	queues := o.buffer.Queues(o.prefix + "queue/")
	for _, queue := range queues[:min(len(queues), mostQueues)] {
		var m message.Message
		head, _ := o.buffer.Items(queue, 0, 1, 1) // a queue that cannot be read is reported by its sender
		if len(head) == 0 || len(head[0].Data) == 0 || m.Decode(head[0].Data[1:]) != nil || m.TTL == 0 {
			continue
		}
		if at := time.Now().Add(m.Remaining(o.buffer.Now())); first.IsZero() || at.Before(first) {
			first = at
		}
	}
	return first
}

// commands reads one of the queues, less what has expired.
func (o *Outbox) commands(queue string) *egress.Queue {
	sort := func(_ context.Context, page []egress.Queued, _ *buffer.Batch) ([]egress.Item, error) {
		items, commands, now := make([]egress.Item, 0, len(page)), make([]message.Message, len(page)), o.buffer.Now()
		for i, queued := range page {
			m := &commands[i]
			if len(queued.Data) == 0 || queued.Data[0] != queuedVersion || m.Decode(queued.Data[1:]) != nil {
				return nil, fmt.Errorf("a command in %s was queued by a newer Sluice; run that version", queue)
			}
			if m.Expired(now) {
				continue
			}
			if m.TTL > 0 {
				m.TTL = m.Remaining(now)
			}
			m.Age = m.AgeAt(now, true)
			items = append(items, egress.Item{Message: m, Mark: queued.Mark})
		}
		expired := len(page) - len(items)
		if expired > 0 {
			o.mu.Lock()
			defer o.mu.Unlock()
			o.expired[o.siteOf(queue)] += uint64(expired)
		}
		return items, nil
	}
	return &egress.Queue{Buffer: o.buffer, Name: queue, Sort: sort}
}

func (o *Outbox) countLinks(site string, change int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.served[site] += change
	if o.served[site] == 0 {
		delete(o.served, site)
	}
}

func (o *Outbox) absent(site string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.served[site] == 0
}

// sweep frees the room of expired commands at the head of each absent site's queues.
func (o *Outbox) sweep(ctx context.Context) {
	for _, queue := range o.buffer.Queues(o.prefix + "queue/") {
		if !o.absent(o.siteOf(queue)) {
			continue
		}
		if err := o.commands(queue).Sweep(ctx); err != nil && ctx.Err() == nil {
			o.log.Warn("cannot clear expired commands", "cause", err)
		}
	}
}

// Open returns the session that fills one lane's queues.
func (o *Outbox) Open(ctx context.Context, lane message.Lane) (egress.Session, error) {
	s := &queueSession{Outbox: o, lane: lane, key: o.prefix + "queued/" + lane.String()}
	if err := o.buffer.Latest().Wait(ctx); err != nil { // the last session's last batch
		return nil, err
	}
	stored, found, err := o.buffer.Get(s.key)
	if found {
		s.cursor, err = message.ParseCursor(stored)
	}
	return s, err
}

// A queueSession fills the queues of an Outbox from one lane. The goroutine that sends owns it.
type queueSession struct {
	*Outbox
	lane    message.Lane
	key     string
	cursor  message.Cursor
	scratch []byte
}

func (s *queueSession) Terms() egress.Terms {
	return egress.Terms{KeepsCursor: true, Cursor: s.cursor, Commands: true}
}

func (s *queueSession) encode(it *egress.Item) []byte {
	m := shared.Addressed(it)
	m.Received, m.Queued = s.buffer.Now(), 0 // its Age has that now
	s.scratch = m.Append(append(s.scratch[:0], queuedVersion))
	return s.scratch
}

// Prepare refuses a command that no site could ever be sent.
func (s *queueSession) Prepare(_ context.Context, it *egress.Item) error {
	if it.Site == "" {
		return egress.Refusef("its route names no site; add one, such as site: \"{target}\"")
	}
	if err := link.CheckSite(it.Site); err != nil {
		return &egress.Refusal{Reason: err}
	}
	if len(s.encode(it)) > link.MaxBytes-2*batchBytes {
		return &egress.Refusal{Reason: link.ErrTooLarge}
	}
	return nil
}

// A queueSize is what a site's queue holds.
type queueSize struct {
	items int
	bytes int64
}

// overLimit says why the config keeps a command of so many bytes out of a site's queue.
func (s *queueSession) overLimit(site string, queued queueSize, bytes int64) error {
	tooMany := s.cfg.MaxMessages > 0 && queued.items >= s.cfg.MaxMessages
	tooLarge := s.cfg.MaxSize > 0 && queued.bytes+bytes > int64(s.cfg.MaxSize)
	if tooMany || tooLarge {
		return fmt.Errorf("the queue for site %q is full, with %d commands in %v; retry this one once the site is back, or raise queue.max_messages or queue.max_size",
			site, queued.items, config.Size(queued.bytes))
	}
	return nil
}

// keepsUp reports whether a site may borrow from the buffer's reserve when others have taken the room.
func (s *queueSession) keepsUp(site string, queued queueSize) bool {
	return queued.bytes < batchBytes && !s.absent(site) && s.buffer.ReserveRoom()
}

var errNoRoom = errors.New("the buffer has no room for more queued commands, so they wait in their lane; bring back the sites that `sluice status` shows offline, or raise buffer.max_size")

// Send returns only when the batch is synced, so the queues' sizes count every earlier one.
func (s *queueSession) Send(ctx context.Context, batch *egress.Batch) (func(context.Context) error, error) {
	var writes buffer.Batch
	room := egress.RoomToQueue(s.buffer, s.prefix+"queue/")
	sizes, refusal := map[string]queueSize{}, egress.Refusal{Rejected: map[message.Mark]error{}}
	for i := range batch.Items {
		it := &batch.Items[i]
		queue, data := s.queue(it.Site, s.lane), s.encode(it)
		size, known := sizes[queue]
		if !known {
			size.items, size.bytes = s.buffer.QueueSize(queue)
		}
		if err := s.overLimit(it.Site, size, int64(len(data))); err != nil {
			refusal.Reason, refusal.Rejected[it.Mark] = err, err
			continue
		}
		if !known && !room && !s.keepsUp(it.Site, size) {
			return nil, errNoRoom
		}
		sizes[queue] = queueSize{size.items + 1, size.bytes + int64(len(data))}
		writes.Push(data, queue)
	}
	if refusal.Reason != nil {
		return nil, &refusal
	}
	writes.Put(s.key, batch.Cursor.Append(nil))
	return func(context.Context) error { return nil }, s.buffer.Write(ctx, &writes)
}

func (s *queueSession) Alive(context.Context) error { return nil }

func (s *queueSession) Close() {}
