package sim

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A name is a message's publisher, and its number there.
type name struct {
	source string
	number int
}

func (n name) String() string { return n.source + "#" + strconv.Itoa(n.number) }

// A sent is what a publisher knows of one message.
type sent struct {
	name
	edge    string // where it was published or, for a command, where it is going
	topic   string
	size    int    // of its padding
	tenant  string // of its publisher
	will    bool   // it is published some time after its ack, when its client has gone
	command bool   // it starts at the core
	poison  bool   // the core refuses it until the faults stop
	batch   int    // if not zero, its source's messages with the same are all or nothing

	at      time.Duration // when it was first sent
	copies  int           // how many messages its sendings may make
	acked   bool
	ackedAt time.Duration
	ackedBy int // which of the edge's disks
}

func (m *sent) payload() []byte {
	return append([]byte("<"+m.String()+">"), bytes.Repeat([]byte{'.'}, m.size)...)
}

// parseName reads the name that a payload begins with.
func parseName(payload []byte) (n name, ok bool) {
	payload = unwrap(payload)
	text, _, closed := strings.Cut(string(payload[:min(len(payload), 40)]), ">")
	text, opened := strings.CutPrefix(text, "<")
	source, digits, _ := strings.Cut(text, "#")
	number, err := strconv.Atoi(digits)
	return name{source, number}, opened && closed && err == nil
}

// An arrival is a message at the core or at a subscriber.
type arrival struct {
	name
	id    string // its sluice-id, at the core
	lane  string // at the core
	topic string // at the core, as its hub had it
	via   string // the hub, its disk and any region, or the subscriber's connection
	disk  int    // which of the edge's disks served the subscriber
	twice bool   // it came at QoS 1, so another connection may bring it again
}

// A sink is where messages are due.
type sink struct {
	name     string
	edge     string // of a subscriber; empty for the core
	tenant   string // of a subscriber
	arrivals []arrival
	seconds  *sink // gets the second item of each message, if all are split in two

	atLeastOnce bool // it keeps no cursor, and there are crashes
}

// A lostDisk is a site's disk, replaced by a blank one or by a snapshot.
type lostDisk struct {
	site      string
	hub       bool
	disk      int           // 0 is the site's first
	since, at time.Duration // what it stored between these has gone
	snapshot  bool
}

// A spell is a stretch of time at one site, or at one subscriber.
type spell struct {
	where    string
	from, to time.Duration
}

// A history is all that the checker goes by. mu guards it.
type history struct {
	mu    sync.Mutex
	began time.Time
	lines []string

	sent       []*sent
	byName     map[name]*sent
	sinks      []*sink
	violations []string // that needed no checker

	// These are the settings under which a change of hub can repeat and reorder.
	freesEarly map[string]bool // the edges that have had confirm: hub, or whose regions have
	staged     []string        // how the topics begin for which the hubs have a rule that remembers

	regionNames []string // of a chain
	idsDiffer   bool     // by the hub, since their routes split differently

	// These are the faults that excuse something.
	lostDisks    []lostDisk
	flipped      map[name][]string // the sites at which its record was damaged
	reported     map[string]bool   // the sites that logged damage
	retried      map[name]bool     // as dead letters
	itemDropped  bool              // as a dead letter, so its message has arrived in part
	unsubscribed []spell           // from a lost disk until the subscriber had subscribed again

	tally map[string]int // how often each fault struck
}

func newHistory() *history {
	return &history{
		began: time.Now(), byName: map[name]*sent{}, flipped: map[name][]string{},
		freesEarly: map[string]bool{}, reported: map[string]bool{}, retried: map[name]bool{}, tally: map[string]int{},
	}
}

func (h *history) now() time.Duration { return time.Since(h.began) }

// record makes a change, and notes it.
func (h *history) record(line string, change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lines = append(h.lines, strconv.FormatFloat(h.now().Seconds(), 'f', 4, 64)+" "+line)
	change()
}

func (h *history) notef(format string, args ...any) {
	h.record(fmt.Sprintf(format, args...), func() {})
}

func (h *history) violatef(format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	h.record(line, func() { h.violations = append(h.violations, line) })
}

func (h *history) struck(fault, where string) {
	h.record("FAULT "+fault+": "+where, func() { h.tally[fault]++ })
}

func (h *history) newSink(name, edge string) *sink {
	s := &sink{name: name, edge: edge}
	h.record(name+" awaits messages", func() { h.sinks = append(h.sinks, s) })
	return s
}

// send notes a sending. It is fresh unless the receiver must know it for a repeat.
func (h *history) send(m *sent, fresh bool) {
	h.record("sent "+m.String()+" on "+m.topic, func() {
		if h.byName[m.name] == nil {
			m.at, h.byName[m.name], h.sent = h.now(), m, append(h.sent, m)
		}
		if fresh {
			m.copies++
		}
	})
}

func (h *history) ack(m *sent, disk int) {
	h.record("acked "+m.String(), func() { m.acked, m.ackedAt, m.ackedBy = true, h.now(), disk })
}

func (h *history) lookUp(payload []byte) *sent {
	n, _ := parseName(payload)
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.byName[n]
}

func (h *history) arrive(at *sink, payload []byte, a arrival) {
	m := h.lookUp(payload)
	if m == nil || !bytes.Equal(unwrap(payload), m.payload()) {
		h.violatef("%s got %.60q, which was never sent", at.name, payload)
		return
	}
	if a.name = m.name; isSecondItem(payload) {
		at = at.seconds
	}
	h.record(at.name+" got "+m.String()+" by "+a.via+" "+a.id, func() { at.arrivals = append(at.arrivals, a) })
}
