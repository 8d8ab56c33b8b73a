package broker

import (
	"slices"
	"strings"

	"sluice/internal/message"
)

// A View is what one client may see of the site's topics, and what it calls them.
// Its methods may be called under the broker's locks.
type View interface {
	// Tenant returns whose limits the client's sessions count toward, or "".
	Tenant() string
	// Mount returns what the site calls one of the client's filters.
	Mount(filter string) string
	// Allow says why the client may not subscribe to a mounted filter. With whole,
	// it must be allowed all that the filter matches.
	Allow(filter string, whole bool) error
	// SeesAll reports whether Allow would allow a filter whole. A no is not a refusal.
	SeesAll(filter string) bool
	// Show returns m, or a copy, as the client is to see it, or nil if it may not.
	Show(m *message.Message) *message.Message
}

// mount leaves a bad filter as it is, to be refused.
func (c *Conn) mount(filter string) string {
	inner, err := matching(filter)
	if c.view == nil || err != nil {
		return filter
	}
	return filter[:len(filter)-len(inner)] + c.view.Mount(inner)
}

// permit asks a member of a group for the right to all of the group's messages,
// since one that it is dealt and may not see would be lost to the others.
func (c *Conn) permit(filter string) error {
	inner, err := matching(filter)
	if c.view == nil || err != nil {
		return err
	}
	return c.view.Allow(inner, inner != filter || strings.HasPrefix(filter, queueRoot))
}

// review ends those of a session's subscriptions that the client who resumes it may
// not have, and returns them. It needs Broker.mu, and a session with no connection.
func (c *Conn) review() (lapsed []*subscription) {
	for filter, sub := range c.s.subs {
		if c.permit(filter) != nil {
			c.s.b.unlist(sub)
			lapsed = append(lapsed, sub)
		}
	}
	return lapsed
}

// show takes out of deliveries those that the client may not see, and settles them.
func (c *Conn) show(deliveries []Delivery) (shown int) {
	if c.view == nil {
		return len(deliveries)
	}
	var hidden []uint16
	for i := range deliveries {
		d := &deliveries[i]
		if d.Release {
			continue
		}
		d.Message = c.view.Show(d.Message)
		if d.Message == nil && d.ID != 0 {
			hidden = append(hidden, d.ID)
		}
	}
	if len(hidden) > 0 {
		c.Ack(hidden...)
	}
	shown = len(slices.DeleteFunc(deliveries, func(d Delivery) bool { return d.Message == nil && !d.Release }))
	c.s.b.delivered.Add(-uint64(len(deliveries) - shown))
	return shown
}
