package egress

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"sluice/internal/message"
)

// PointerType is the content type of a message whose payload was offloaded.
const PointerType = "application/vnd.sluice.pointer+json"

// An Offload puts payloads that are too large for a destination in a store, and gives
// the destination a pointer to each. The payload is stored before its pointer is sent.
type Offload struct {
	Above int // bytes
	Store PayloadStore
}

// A PayloadStore keeps payloads under their SHA-256, so storing one again changes nothing.
type PayloadStore interface {
	PayloadURL(sum string) string
	StorePayload(ctx context.Context, sum string, payload []byte) error
}

type pointer struct {
	Version     int    `json:"version"`
	URL         string `json:"url"`
	Size        int    `json:"size"`
	SHA256      string `json:"sha256"`
	ContentType string `json:"content_type,omitempty"`
}

func (o Offload) takes(m *message.Message) bool { return o.Store != nil && len(m.Payload) > o.Above }

func checksum(payload []byte) string { return fmt.Sprintf("%x", sha256.Sum256(payload)) }

// standIn returns the message that the destination will get for m.
func (o Offload) standIn(m *message.Message) *message.Message {
	if !o.takes(m) {
		return m
	}
	return o.point(*m, checksum(m.Payload))
}

func (o Offload) point(m message.Message, sum string) *message.Message {
	m.Payload, _ = json.Marshal(pointer{1, o.Store.PayloadURL(sum), len(m.Payload), sum, m.ContentType}) // texts and numbers
	m.ContentType, m.Text = PointerType, true
	return &m
}

// apply stores the large payloads among items, and puts pointers in their place.
func (o Offload) apply(ctx context.Context, items []Item) error {
	for i := 0; o.Store != nil && i < len(items); i++ {
		if m := items[i].Message; o.takes(m) {
			sum := checksum(m.Payload)
			if err := o.Store.StorePayload(ctx, sum, m.Payload); err != nil {
				return fmt.Errorf("offloading the payload of %v: %w", m.ID, err)
			}
			items[i].Message = o.point(*m, sum)
		}
	}
	return nil
}
