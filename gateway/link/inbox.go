package link

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"sluice/buffer"
	"sluice/ingress"
	"sluice/internal/link"
	"sluice/internal/message"
)

// A page on disk is pageVersion and up to pageSize fingerprints of 8 bytes each.
const (
	pageVersion = 1
	pageSize    = 64
	pagesKept   = link.Remembered/pageSize + 1
)

// An Inbox takes an edge's commands, from any of its hubs at once.
//
// Hubs that read one Kafka topic give a command the same ID, but each has its own
// queue, and either may have gaps that a retried dead letter fills later. So no
// cursor will do: the Inbox remembers each of the latest commands by itself.
// It keeps their fingerprints in the buffer, under link/NAME/seen/LANE/PAGE, and in memory.
// Earlier ones are on disk alone: see older.
type Inbox struct {
	input *ingress.Input
	lanes [message.Lanes]memory

	blank    bool     // it began with no fingerprint
	recalled sync.Map // has as its keys those that a hub says the site's last disk had
}

// A memory is one lane's fingerprints, as submitted. Whoever holds turn owns it.
type memory struct {
	turn   chan struct{}
	prefix string
	seen   map[uint64]struct{}
	order  []uint64 // oldest first, from the start of a page
	first  uint64   // that page's number
	stale  []uint64 // earlier pages that are still on disk
	older  *older
}

// NewInbox returns the inbox of a link egress, whose name the input has.
func NewInbox(input *ingress.Input, b *buffer.Buffer) (*Inbox, error) {
	in := &Inbox{input: input, blank: true}
	for id := range message.Lanes {
		m := &in.lanes[id]
		m.turn, m.seen = make(chan struct{}, 1), map[uint64]struct{}{}
		m.prefix = fmt.Sprintf("link/%s/seen/%s/", input.Name, id)
		m.older = newOlder(b, fmt.Sprintf("link/%s/older/%s/", input.Name, id))
		if err := m.load(input); err != nil {
			return nil, err
		}
		in.blank = in.blank && len(m.order) == 0
	}
	return in, nil
}

// Blank reports whether the inbox knew of no command when it was opened, as on a new disk.
func (in *Inbox) Blank() bool { return in.blank }

// Recall has the inbox pass over the commands in an answer to RequestTaken.
func (in *Inbox) Recall(fingerprints []byte) {
	for f := (message.Fields{Rest: fingerprints}); len(f.Rest) >= 8; {
		in.recalled.Store(f.Uint64(), nil)
	}
}

func (m *memory) key(page uint64) string { return fmt.Sprintf("%s%016x", m.prefix, page) }

// load allows for damage, which can take a page, or take a deletion and so bring
// back a page of any age.
func (m *memory) load(input *ingress.Input) error {
	var pages []uint64
	marks := map[uint64][]byte{}
	err := input.Scan(m.prefix, func(key string, value []byte) error {
		page, err := strconv.ParseUint(strings.TrimPrefix(key, m.prefix), 16, 63)
		if err != nil || key != m.key(page) || len(value)%8 != 1 || len(value)/8 > pageSize || value[0] != pageVersion {
			return fmt.Errorf("%s was written by a newer Sluice; run that version", key)
		}
		pages, marks[page] = append(pages, page), value[1:]
		return nil
	})
	if err != nil || len(pages) == 0 {
		return err
	}
	kept := slices.IndexFunc(pages, func(page uint64) bool { return pages[len(pages)-1]-page < pagesKept })
	m.stale, m.first = pages[:kept], pages[kept]
	for _, page := range pages[kept:] {
		for uint64(len(m.order)) < (page-m.first)*pageSize {
			m.order = append(m.order, 0)
		}
		for mark := range slices.Chunk(marks[page], 8) {
			known := binary.LittleEndian.Uint64(mark)
			m.order, m.seen[known] = append(m.order, known), struct{}{}
		}
	}
	return nil
}

// Fingerprint names a command. It covers the content too: routes may send one message under two topics.
func Fingerprint(m *message.Message) uint64 {
	h := sha256.New()
	h.Write(message.AppendField(message.AppendField(nil, m.ID.String()), m.Topic))
	h.Write(m.Payload)
	return binary.LittleEndian.Uint64(h.Sum(nil))
}

// Receive stores the commands that it has not had before.
func (in *Inbox) Receive(ctx context.Context, id message.Lane, b *link.Batch) (func(context.Context) error, error) {
	m := &in.lanes[id]
	select {
	case m.turn <- struct{}{}:
		defer func() { <-m.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	p, before := in.input.Publisher(""), len(m.order)
	if err := m.stage(p, id, b, &in.recalled); err != nil {
		p.Discard()
		in.input.Refused(err)
		m.forget(before, len(m.order))
		return nil, err
	}
	if len(m.order) == before {
		return in.input.Latest().Wait, nil
	}
	receipt, err := m.submit(ctx, p, before)
	if err != nil {
		p.Discard()
		m.forget(before, len(m.order))
		return nil, err
	}
	return receipt.Wait, nil
}

// submit stores the staged commands with the fingerprints added since order was this long.
func (m *memory) submit(ctx context.Context, p *ingress.Publisher, before int) (receipt ingress.Receipt, err error) {
	surplus := m.save(p, before)
	submitted, err := m.older.add(p, m.first, m.order[:surplus*pageSize])
	if err != nil {
		return receipt, err
	}
	receipt, err = p.Submit(ctx)
	if err != nil {
		return receipt, err
	}
	submitted(receipt)
	m.forget(0, surplus*pageSize)
	m.first, m.stale = m.first+uint64(surplus), nil
	return receipt, nil
}

func (m *memory) stage(p *ingress.Publisher, id message.Lane, b *link.Batch, recalled *sync.Map) error {
	for i := range b.Items {
		command := &b.Items[i].Message
		command.Hop = message.Hop{}
		mark := Fingerprint(command)
		if _, known := m.seen[mark]; known {
			continue
		}
		known, err := m.older.has(mark)
		if err != nil {
			return err
		}
		if known {
			continue
		}
		if _, taken := recalled.Load(mark); !taken {
			if err := Relay(p, command, id); err != nil {
				return err
			}
		}
		m.order, m.seen[mark] = append(m.order, mark), struct{}{}
	}
	return nil
}

// save stages the pages that have changed since order was this long, and the
// removal of the oldest. It returns how many those are.
func (m *memory) save(p *ingress.Publisher, before int) (surplus int) {
	pages := (len(m.order) + pageSize - 1) / pageSize
	for page := before / pageSize; page < pages; page++ {
		value := []byte{pageVersion}
		for _, known := range m.order[page*pageSize : min((page+1)*pageSize, len(m.order))] {
			value = binary.LittleEndian.AppendUint64(value, known)
		}
		p.Put(m.key(m.first+uint64(page)), value)
	}
	for _, page := range m.stale {
		p.Delete(m.key(page))
	}
	for ; pages-surplus > pagesKept; surplus++ {
		p.Delete(m.key(m.first + uint64(surplus)))
	}
	return surplus
}

func (m *memory) forget(from, to int) {
	for _, known := range m.order[from:to] {
		delete(m.seen, known)
	}
	m.order = slices.Delete(m.order, from, to)
}
