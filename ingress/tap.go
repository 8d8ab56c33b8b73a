package ingress

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"sluice/internal/message"
	"sluice/internal/story"
)

// What a tap can cost is bounded by these.
const (
	maxTaps    = 4
	tapRate    = 50      // sightings a second
	tapPayload = 4 << 10 // bytes of a payload, and of the headers together
	tapName    = 1 << 10 // bytes of a topic, a key or a client's name
)

// ErrTooManyTaps is Tap's error when every tap is in use.
var ErrTooManyTaps = errors.New("too many taps are open; close one, perhaps in another console")

// A Sighting is the start of a message that was handed to the buffer. Key and
// Payload are base64 in JSON.
type Sighting struct {
	Time    time.Time   `json:"time"`
	Ingress string      `json:"ingress"`
	Site    string      `json:"site"`
	Client  string      `json:"client,omitempty"`
	Topic   string      `json:"topic"`
	Routes  []string    `json:"routes"`
	Cut     []string    `json:"cut,omitempty"` // which of topic, client, key and headers were longer
	Key     []byte      `json:"key,omitempty"`
	Headers [][2]string `json:"headers,omitempty"`
	Payload []byte      `json:"payload,omitempty"`
	Size    int         `json:"size"` // of the whole payload

	// Decoded is the payload as a route decodes it, if one does. The tap's reader fills it in.
	Decoded string `json:"decoded,omitempty"`
}

// A Tap samples the messages that come in, by every input. It is no subscriber: no
// publisher waits for it, and what it alone has seen is still unrouted.
type Tap struct {
	filter  string
	client  string // empty for any
	seen    chan Sighting
	allowed atomic.Int64 // sightings left in this second
	second  atomic.Int64 // of the steady clock
	skipped atomic.Uint64
}

// taps are a gate's open taps. Publishers read the list with no lock.
type taps struct {
	mu   sync.Mutex // held to replace the list
	open atomic.Pointer[[]*Tap]
}

// Tap opens a tap on the topics that match a filter, until done is called. If client is not
// empty, it sees only that client's messages.
func (g *Gate) Tap(filter, client string) (tap *Tap, done func(), err error) {
	if err := message.CheckFilter(filter); err != nil {
		return nil, nil, err
	}
	tap = &Tap{filter: filter, client: client, seen: make(chan Sighting, tapRate)}
	tap.allowed.Store(tapRate)
	g.taps.change(func(open []*Tap) []*Tap {
		if len(open) == maxTaps {
			err = ErrTooManyTaps
			return open
		}
		return append(open, tap)
	})
	if err != nil {
		return nil, nil, err
	}
	return tap, func() {
		g.taps.change(func(open []*Tap) []*Tap { return slices.DeleteFunc(open, func(t *Tap) bool { return t == tap }) })
	}, nil
}

func (t *taps) change(edit func([]*Tap) []*Tap) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var open []*Tap
	if old := t.open.Load(); old != nil {
		open = slices.Clone(*old)
	}
	open = edit(open)
	if len(open) == 0 {
		t.open.Store(nil)
	} else {
		t.open.Store(&open)
	}
}

// Seen gives the sightings, in the order that they were submitted.
func (t *Tap) Seen() <-chan Sighting { return t.seen }

// Skipped counts the messages that matched, and came too fast to be shown.
func (t *Tap) Skipped() uint64 { return t.skipped.Load() }

// allows may be out by a few as a second turns, which is cheaper than a lock.
func (t *Tap) allows(steady int64) bool {
	if now, last := steady/int64(time.Second), t.second.Load(); now > last && t.second.CompareAndSwap(last, now) {
		t.allowed.Store(tapRate)
	}
	return t.allowed.Load() > 0 && t.allowed.Add(-1) >= 0
}

// A glimpse is what a batch owes a tap, if it is submitted.
type glimpse struct {
	tap     *Tap
	seen    []Sighting
	skipped uint64
}

// glance notes a staged message for the taps that want it.
func (p *Publisher) glance(open []*Tap, m *message.Message) {
	for _, tap := range open {
		if tap.client != "" && tap.client != m.Client && tap.client != story.NameOf(m) || !message.Match(tap.filter, m.Topic) {
			continue
		}
		i := slices.IndexFunc(p.glimpses, func(g glimpse) bool { return g.tap == tap })
		if i < 0 {
			i, p.glimpses = len(p.glimpses), append(p.glimpses, glimpse{tap: tap})
		}
		if g := &p.glimpses[i]; tap.allows(p.steady) {
			g.seen = append(g.seen, p.sight(m))
		} else {
			g.skipped++
		}
	}
}

func (p *Publisher) sight(m *message.Message) Sighting {
	clip := func(s string, n int) string { return strings.Clone(s[:min(len(s), n)]) }
	s := Sighting{
		Time: time.Unix(0, p.wall), Ingress: m.Ingress, Site: clip(m.Site, tapName), Client: clip(m.Client, tapName),
		Topic: clip(m.Topic, tapName), Routes: make([]string, len(p.routes)), Size: len(m.Payload),
		Key:     slices.Clone(m.Key[:min(len(m.Key), tapName)]),
		Payload: slices.Clone(m.Payload[:min(len(m.Payload), tapPayload)]),
	}
	for i, route := range p.routes {
		s.Routes[i] = route.Name
	}
	for _, part := range [...]struct {
		name string
		size int
	}{{"topic", len(m.Topic)}, {"client", len(m.Client)}, {"key", len(m.Key)}} {
		if part.size > tapName {
			s.Cut = append(s.Cut, part.name)
		}
	}
	room := tapPayload
	for name, value := range m.AllHeaders() {
		const overhead = 32 // so that empty headers are bounded too
		room -= len(name) + len(value) + overhead
		if room < 0 {
			s.Cut = append(s.Cut, "headers")
			break
		}
		s.Headers = append(s.Headers, [2]string{strings.Clone(name), strings.Clone(value)})
	}
	return s
}

func (g glimpse) show() {
	for _, s := range g.seen {
		select {
		case g.tap.seen <- s:
		default:
			g.skipped++
		}
	}
	g.tap.skipped.Add(g.skipped)
}
