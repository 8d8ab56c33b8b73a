// Package link holds what the two roles of a site link share. The roles are in the
// folders hub and edge, and the protocol that they speak is in internal/link.
//
// Each end stores what it knows of a batch in the same commit as the batch, so
// whatever is sent again, after any crash, is stored once. Neither end lets go of a
// message before the other has it on disk.
package link

import (
	"context"
	"errors"
	"time"

	"sluice/egress"
	"sluice/ingress"
	"sluice/internal/message"
)

// Relay stages a message that came over a link. One that has been here is passed over.
func Relay(p *ingress.Publisher, m *message.Message, id message.Lane) error {
	if m.ID.IsZero() || m.Site == "" {
		return errors.New("a message came with no id or no site")
	}
	if err := p.Relay(m, id); !errors.Is(err, ingress.ErrLoop) {
		return err
	}
	return nil
}

// Addressed returns an item's message as its route wants the next site to see it.
func Addressed(it *egress.Item) message.Message {
	m := *it.Message
	m.Topic, m.Key, m.TTL, m.Age = it.Topic, it.Key, it.TTL, it.Age
	m.Hop = message.Hop{Only: it.Only}
	return m
}

// Sleep reports whether the time passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
