package link

import (
	"encoding/binary"

	"sluice/internal/message"
)

// Progress is how far a hub has passed one lane on.
type Progress struct {
	// Delivered covers what the hub's egresses have had, or have set aside.
	Delivered message.Cursor
	// Aside covers every message of those that is set aside, and perhaps others.
	// It is told only to an edge that Keeps.
	Aside message.Cursor
	// Released changes when something is no longer set aside.
	Released uint64
	// Handed covers what is delivered, if the next hub's disk counts for the hub's own links. It is
	// told only to an edge that asks for Delivered and Keeps, and only by a hub that has such links.
	Handed message.Cursor
}

// Progress returns what the hub last said of a lane, and a channel that is closed
// when there is more to tell.
func (c *Conn) Progress(lane message.Lane) (Progress, <-chan struct{}) {
	s := c.lanes[lane]
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.progress, s.progressed
}

// TellProgress is the hub's side of Progress. It goes on the urgent lane's
// stream, where pings would show that it was lost.
func (c *Conn) TellProgress(lane message.Lane, p Progress) {
	body := []byte{byte(lane)}
	if c.Keeps {
		body = binary.AppendUvarint(message.AppendField(body, p.Aside.Append(nil)), p.Released)
	}
	c.lanes[message.Urgent].replace(slotDelivered+int(lane), frame(kindDelivered, p.Delivered.Append(body)))
}

// TellHanded is TellProgress for Handed alone.
func (c *Conn) TellHanded(lane message.Lane, handed message.Cursor) {
	c.lanes[message.Urgent].replace(slotHanded+int(lane), frame(kindHanded, handed.Append([]byte{byte(lane)})))
}

func (c *Conn) handleProgress(k kind, body []byte) error {
	f := message.Fields{Rest: body}
	lane := f.Uvarint()
	var p Progress
	var asideErr, err error
	if c.Keeps && k == kindDelivered {
		p.Aside, asideErr = message.ParseCursor(f.Bytes())
		p.Released = f.Uvarint()
	}
	p.Delivered, err = message.ParseCursor(f.Rest)
	if asideErr != nil || err != nil || lane >= uint64(message.Lanes) {
		return violation("a frame that says what is delivered is malformed")
	}
	s := c.lanes[lane]
	s.mu.Lock()
	defer s.mu.Unlock()
	if k == kindHanded {
		s.progress.Handed = p.Delivered
	} else {
		p.Handed = s.progress.Handed
		s.progress = p
	}
	close(s.progressed)
	s.progressed = make(chan struct{})
	return nil
}
